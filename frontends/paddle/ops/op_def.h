// Lowerings of Paddle's ops to primitives. To add an op, add an OpDef to its family's list and a
// row to tests/end_to_end/paddle_cases/operators.py. Gradients follow from the lowering.
// `lockstep ops > docs/paddle-ops.md` then lists it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/nn/functions.h"
#include "frontends/paddle/ops/rows.h"
#include "frontends/paddle/ops/scope.h"

namespace lockstep::ops {

// One op of a program, with the values of its inputs. Faults throw InputError.
class Op : public SourceOp {
 public:
  // `row_sum_scale` multiplies sums over the batch's rows. `turn` is 0 outside loops.
  Op(const SourceOp& source, const SourceProgram& program, Scope& scope, double row_sum_scale,
     uint64_t turn = 0);

  void lower();
  // One turn of a loop.
  void lower_body();

  Scope& scope() const { return scope_; }
  Graph& graph() const { return scope_.graph(); }
  double row_sum_scale() const { return row_sum_scale_; }
  // False when evaluating, and for an op that is in test mode.
  bool training() const { return scope_.training() && !flag("is_test"); }
  // For random numbers. An op that draws several sets numbers them by `part`.
  uint64_t salt(uint64_t part = 0) const { return index + (part << 20) + (turn_ << 40); }

  bool has(std::string_view parameter) const { return inputs.contains(parameter); }
  Value value(std::string_view parameter) const;
  std::vector<Value> values(std::string_view parameter) const;
  // An op that gives integers or FP64 gets its inputs in f64. If it gives integers, the result
  // is exact, or the step is refused.
  Tensor in(std::string_view parameter) const { return operand(value(parameter)); }
  Tensor operand(const Value& value) const;
  // For an op that only moves or picks elements, and so cannot make a rounded integer look exact.
  Tensor moved(const Value& value) const;
  Tensor moved(std::string_view parameter) const { return moved(value(parameter)); }
  // The same with the program's axes, wherever those have the rows.
  RowArray array(const Value& value) const {
    return array_of(moved(rows_first(value)), value.rows_axis);
  }
  // Its integers, if they follow from the program's constants and fixed shapes.
  std::optional<Dims> known(const Value& value) const;
  // A part of the result, which must be exact too.
  Tensor partial(Tensor x) const;
  // The type of "Out" or else "Y".
  ElementType result_type() const { return result_type_; }
  Tensor number_for_result(double value) const;
  Tensors all_in(std::string_view parameter) const;
  // An op that gives integers drops the fractions of its constants first, as Paddle's do.
  double in_result_type(double constant) const;
  // The input `parameter` as a scalar if it is given, and otherwise the attribute.
  Tensor scalar(std::string_view parameter, std::string_view attribute, double fallback) const;
  // A number for each of some axes, which one input, a list of inputs or an attribute gives, in
  // that order of precedence.
  Dims list(std::string_view whole, std::string_view pieces, std::string_view attribute) const;
  // Refuses the op if any of these inputs is given.
  void refuse_inputs(const std::vector<std::string_view>& parameters) const;

  // These do nothing if the program does not name the output.
  void set(std::string_view parameter, Value value, size_t place = 0);
  void set(std::string_view parameter, Tensor tensor) { set(parameter, value_of(tensor)); }
  ElementType input_type(std::string_view parameter) const { return type_of(input(parameter)); }
  ElementType output_type(std::string_view parameter) const { return type_of(output(parameter)); }
  // Null if the program does not declare the output.
  const Variable* declaration(std::string_view parameter) const {
    return program_.find(output(parameter));
  }
  // Of an output whose dims are all known.
  TensorType declared_type(std::string_view parameter) const;

 private:
  const std::vector<std::string>& names(std::string_view parameter) const;
  const Value& read(const std::string& name) const;
  void line_up_operands();
  // The result in i64 if it can be, and otherwise with the checks that keep f64 exact.
  Tensor checked_integers(Tensor result) const;
  bool is_wide() const;
  ElementType type_of(const std::string& name) const;

  const SourceOp& source_;
  const SourceProgram& program_;
  Scope& scope_;
  double row_sum_scale_;
  uint64_t turn_;
  ElementType result_type_;
  // Of an elementwise op: its operands as it reads them, and what its results take from them.
  std::map<std::string, Value> lined_up_;
  int rows_axis_ = 0;
  std::optional<Selection> selection_;
  // The integers that the result is computed from.
  mutable Tensors operands_;
};

struct OpDef {
  std::string_view type;
  void (*lower)(Op& op);
  // What of the op is not supported, or differs from Paddle. It goes into the op table.
  std::string_view note;
  // It then sees the rows on axis 0 and all elements, whatever the program sees.
  bool is_elementwise = false;
};

struct OpFamily {
  std::string_view name;
  std::vector<OpDef> ops;
};

// Marks all its ops as elementwise.
OpFamily elementwise_family(OpFamily family);

OpFamily activation_ops();
OpFamily arithmetic_ops();
OpFamily collective_ops();
OpFamily embedding_ops();
OpFamily indexing_ops();
OpFamily layout_ops();
OpFamily loop_ops();
OpFamily loss_ops();
OpFamily loss_scaling_ops();
OpFamily mask_ops();
OpFamily matrix_ops();
OpFamily metric_ops();
OpFamily norm_ops();
OpFamily recurrent_ops();
OpFamily reduction_ops();
OpFamily slice_ops();
OpFamily source_ops();
OpFamily update_ops();
OpFamily window_ops();

const std::vector<OpFamily>& op_families();
// Null if the op is not supported.
const OpDef* find_op(std::string_view type);

bool is_collective(const SourceOp& op);
const Ring& ring_of(const SourceOp& op, const Rings& rings);
// A place in the ring.
int root_of(const SourceOp& op, const Ring& ring);

// Shared by several families.
// `axis` of a tensor of `rank` axes, counted from the front.
int normal_axis(int64_t axis, int rank);
// Refuses dims that are not positive, or too many for any device.
void check_dims(const Dims& dims);
// The value that a fill_constant op, or one like it, fills with.
double fill_value(const SourceOp& op);
// The values that an assign_value op lists.
std::vector<double> listed_values(const SourceOp& op);
// The stored variable that holds those values if they are many, and otherwise "".
std::string stored_values_of(const SourceOp& op);
// A tensor of up to 1,024 such values.
Tensor listed_tensor(Graph& graph, const std::vector<double>& values, const TensorType& type);
// Sets "Out", without its fraction if it is declared an integer.
void set_result(Op& op, Tensor result);
void set_power(Op& op, Tensor base, Tensor exponent);
// Dropout of `x` in training. With `upscales`, what is kept makes up for the rest.
struct Dropout {
  Tensor kept;
  Tensor result;
};
Dropout dropout_of(Tensor x, double rate, bool upscales, uint64_t salt);
// Applies `change` to the numbers of `x`. A sparse gradient stays sparse.
Value changed(Value x, Scope& scope, const std::function<Tensor(Tensor)>& change);
inline Value scaled(const Value& x, Tensor factor, Scope& scope) {
  return changed(x, scope, [&](Tensor part) { return part * factor; });
}
inline Tensor truncated(Tensor x) {
  return select(x < 0, -map(ScalarOp::kFloor, {-x}), map(ScalarOp::kFloor, {x}));
}

}  // namespace lockstep::ops
