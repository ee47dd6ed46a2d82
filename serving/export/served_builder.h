#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "serving/export/served_model.h"

namespace lockstep {

// Appends to a ServedModel, working out each value's name, type and dims.
class ServedBuilder {
 public:
  using Kind = ServedOp::Kind;
  using Value = ServedValue;

  // The same kind and field give the same value.
  Value input(ServedInput::Kind kind, int field, const std::string& name, int64_t width);
  Value stored(TensorSource tensor);
  Value floats(const std::vector<float>& values, const Dims& dims);
  Value integers(const std::vector<int64_t>& values, const Dims& dims);
  // One element, with the rank and the type of `like`.
  Value number(double value, const Value& like);

  // Operands have one rank, and axes of size 1 are repeated.
  Value map(Kind kind, std::vector<Value> operands);
  // a < b, as 1 or 0.
  Value less(const Value& a, const Value& b, Value::Type type = Value::Type::kFloat);
  Value differs(const Value& a, const Value& b);
  Value equal(const Value& a, const Value& b);
  Value cast(const Value& x, Value::Type type);
  Value reshape(const Value& x, const Dims& dims);
  // A reshape that changes what axis 0 counts.
  Value regroup(const Value& x, const Dims& dims);
  Value slice(const Value& x, int axis, int64_t begin, int64_t end);
  Value transpose(const Value& x, const Dims& permutation);
  Value concat(const std::vector<Value>& pieces, int axis);
  Value reduce(Kind kind, const Value& x, const Dims& axes);
  // Repeats the axes of size 1. If that makes rows, there must be an input to count them in.
  Value expand(const Value& x, const Dims& dims);
  // `keys` are i64[n, 1], and `places` and `ids` end in an axis of size 1.
  Value keys_at(const Value& keys, const Value& places);
  // For each id, the place of the first of the ascending keys that is not below it, or the last.
  Value binary_search(const Value& keys, const Value& ids);

  Value add(Kind kind, std::vector<Value> inputs, Value::Type type, Dims dims, Dims numbers = {});

  bool has_inputs() const { return !model_.inputs.empty(); }
  ServedModel finish(const Value& scores) &&;

 private:
  std::string unused_name(const std::string& wanted);

  ServedModel model_;
  std::set<std::string> names_;
  std::map<std::string, Value> numbers_;
};

}  // namespace lockstep
