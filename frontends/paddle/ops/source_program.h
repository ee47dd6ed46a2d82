// A Paddle program's first block as plain data, so that lowerings need no protobuf.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/lists.h"
#include "core/tensor_type.h"

namespace lockstep::ops {

// Paddle's numbers for element types, as `dtype` attributes hold them.
enum class ElementType : uint8_t {
  kBool = 0,
  kInt32 = 2,
  kInt64 = 3,
  kFloat32 = 5,
  kFloat64 = 6,
  kOther = 255,
};

// FP16 and BF16.
inline bool is_half_type(int64_t number) { return number == 4 || number == 22; }

// Those count as kFloat32.
ElementType element_type_from(int64_t number);

inline bool is_integer(ElementType type) {
  return type == ElementType::kInt32 || type == ElementType::kInt64;
}

struct Variable {
  std::string name;
  // False for readers, fetch lists and the like.
  bool is_tensor = false;
  // A table's gradient that lists only the batch's rows.
  bool selected_rows = false;
  ElementType type = ElementType::kOther;
  // -1 is unknown.
  Dims dims;
  int lod_level = 0;
  bool persistable = false;
  bool is_parameter = false;
  bool stop_gradient = false;
  // Declared in 16 bits.
  bool is_half = false;
};

// Booleans, integers and floats are all numbers; a single value is a list of one.
struct Attribute {
  std::vector<double> numbers;
  std::vector<std::string> texts;
  // The value is held by the variables that `texts` names.
  bool names_variables = false;
};

// kUpdate covers optimizers, weight decay, clipping and learning-rate schedules.
enum class OpRole : uint8_t { kForward, kBackward, kUpdate };

using Arguments = std::map<std::string, std::vector<std::string>, std::less<>>;

struct SourceOp {
  std::string type;
  // Its place in the file.
  int index = 0;
  OpRole role = OpRole::kForward;
  // Variable names by parameter. Absent arguments are left out, so no list is empty.
  Arguments inputs;
  Arguments outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  // The ops of a loop's block.
  std::vector<SourceOp> body;

  // The first name under `parameter`, or "".
  std::string input(std::string_view parameter) const;
  std::string output(std::string_view parameter) const;
  // All under `parameter`.
  const std::vector<std::string>& inputs_under(std::string_view parameter) const;
  const std::vector<std::string>& outputs_under(std::string_view parameter) const;
  std::vector<std::string> all_inputs() const;
  std::vector<std::string> all_outputs() const;

  // These throw InputError if the attribute is of another kind.
  double number(std::string_view name, double fallback) const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const;
  const std::vector<double>& numbers(std::string_view name) const;
  Dims integers(std::string_view name) const;
  std::string text(std::string_view name, std::string_view fallback = "") const;
};

struct SourceProgram {
  std::string file;
  std::vector<SourceOp> ops;
  // Of the ops in the other blocks, which only control flow reaches. Loops also hold their own.
  std::vector<std::string> nested_op_types;
  std::map<std::string, Variable, std::less<>> variables;
  // In the file's order.
  std::vector<std::string> variable_names;

  // Replaces any variable of the same name.
  void declare(const Variable& variable);
  // Null if there is none.
  const Variable* find(std::string_view name) const;
  bool is_persistable(std::string_view name) const;
};

}  // namespace lockstep::ops
