#include "serving/export/served_builder.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/error.h"

namespace lockstep {
namespace {

using Value = ServedValue;
using Type = ServedValue::Type;

template <typename T>
TensorSource source_of(std::string name, const TensorType& type, std::vector<T> values) {
  auto fill = [values = std::move(values)](int64_t offset, std::span<std::byte> chunk) {
    std::memcpy(chunk.data(), values.data() + offset / sizeof(T), chunk.size());
  };
  return {std::move(name), type, std::move(fill)};
}

}  // namespace

std::string ServedBuilder::unused_name(const std::string& wanted) {
  // Users name columns, and loaders want their names to be plain text.
  std::string plain = wanted;
  std::ranges::replace_if(plain, [](char c) { return c < ' ' || c > '~' || c == '@'; }, '_');
  std::string name = plain;
  for (int copy = 2; !names_.insert(name).second; ++copy) name = fmt::format("{}.{}", plain, copy);
  return name;
}

Value ServedBuilder::input(ServedInput::Kind kind, int field, const std::string& name,
                           int64_t width) {
  for (const ServedInput& known : model_.inputs) {
    if (known.kind == kind && known.field == field) return known.value;
  }
  const Type type = kind == ServedInput::Kind::kIds ? Type::kInt64 : Type::kFloat;
  Value value{unused_name(name), type, {kAnySize, width}};
  model_.inputs.push_back({kind, field, value});
  return value;
}

Value ServedBuilder::stored(TensorSource tensor) {
  tensor.name = unused_name("stored/" + tensor.name);
  if (tensor.type.dims.empty()) tensor.type.dims = {1};
  const Type type = tensor.type.dtype == DType::kI64 ? Type::kInt64 : Type::kFloat;
  Value value{tensor.name, type, tensor.type.dims};
  model_.tensors.push_back(std::move(tensor));
  return value;
}

Value ServedBuilder::floats(const std::vector<float>& values, const Dims& dims) {
  return stored(source_of(std::to_string(model_.tensors.size()), {DType::kF32, dims}, values));
}

Value ServedBuilder::number(double value, const Value& like) {
  const Dims dims(like.dims.size(), 1);
  const bool whole = like.type == Type::kInt64;
  const auto [entry, is_new] =
      numbers_.try_emplace(fmt::format("{} {} {}", value, dims.size(), whole));
  if (!is_new) return entry->second;
  if (!whole) return entry->second = floats({static_cast<float>(value)}, dims);
  return entry->second =
             stored(source_of<int64_t>(std::to_string(model_.tensors.size()), {DType::kI64, dims},
                                       {static_cast<int64_t>(value)}));
}

Value ServedBuilder::add(Kind kind, std::vector<Value> inputs, Type type, Dims dims, Dims numbers) {
  Value output{fmt::format("value/{}", model_.ops.size()), type, std::move(dims)};
  model_.ops.push_back({kind, std::move(inputs), output, std::move(numbers)});
  return output;
}

Value ServedBuilder::map(Kind kind, std::vector<Value> operands) {
  Dims dims = operands[0].dims;
  for (const Value& operand : operands) {
    expect(operand.dims.size() == dims.size(), "a served op's operands differ in rank");
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis] == 1) dims[axis] = operand.dims[axis];
    }
  }
  // Paddle 2.6's oneDNN kernels, which its predictor prefers, are wrong if the first is repeated.
  if ((kind == Kind::kSub || kind == Kind::kDiv) && operands[0].dims != dims) {
    operands[0] = map(Kind::kAdd, {operands[0], less(operands[1], operands[1])});
  }
  return add(kind, operands, kind == Kind::kLess ? Type::kBool : operands.back().type, dims);
}

Value ServedBuilder::less(const Value& a, const Value& b, Type type) {
  return cast(map(Kind::kLess, {a, b}), type);
}

// Paddle's own test of equality has a tolerance.
Value ServedBuilder::differs(const Value& a, const Value& b) {
  return map(Kind::kAdd, {less(a, b), less(b, a)});
}

Value ServedBuilder::equal(const Value& a, const Value& b) {
  const Value differences = differs(a, b);
  return less(differences, number(1, differences));
}

Value ServedBuilder::cast(const Value& x, Type type) {
  return x.type == type ? x : add(Kind::kCast, {x}, type, x.dims);
}

Value ServedBuilder::reshape(const Value& x, const Dims& dims) {
  if (x.dims == dims) return x;
  Dims numbers = dims;
  std::ranges::replace(numbers, kAnySize, 0);
  return add(Kind::kReshape, {x}, x.type, dims, numbers);
}

Value ServedBuilder::slice(const Value& x, int axis, int64_t begin, int64_t end) {
  Dims dims = x.dims;
  dims[axis] = end - begin;
  return dims == x.dims ? x : add(Kind::kSlice, {x}, x.type, dims, {axis, begin, end});
}

Value ServedBuilder::transpose(const Value& x, const Dims& permutation) {
  Dims dims;
  for (const int64_t axis : permutation) dims.push_back(x.dims[axis]);
  // Paddle 2.6 fuses a reshape, a transposition and a product even if others read the first.
  const Value copy = add(Kind::kCopy, {x}, x.type, x.dims);
  return add(Kind::kTranspose, {copy}, x.type, dims, permutation);
}

Value ServedBuilder::concat(const std::vector<Value>& pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  Dims dims = pieces[0].dims;
  for (size_t i = 1; i < pieces.size(); ++i) dims[axis] += pieces[i].dims[axis];
  return add(Kind::kConcat, pieces, pieces[0].type, dims, {axis});
}

Value ServedBuilder::reduce(Kind kind, const Value& x, const Dims& axes) {
  Dims dims = x.dims;
  for (const int64_t axis : axes) dims[axis] = 1;
  return add(kind, {x}, x.type, dims, axes);
}

Value ServedBuilder::expand(const Value& x, const Dims& dims) {
  Value result = x;
  Dims fixed = dims;
  if (dims[0] == kAnySize) {
    fixed[0] = 1;
    if (x.dims[0] != kAnySize) {
      const Value column = slice(model_.inputs.at(0).value, 1, 0, 1);
      Dims one_a_row(dims.size(), 1);
      one_a_row[0] = kAnySize;
      result = map(Kind::kAdd, {result, reshape(less(column, column), one_a_row)});
    }
  }
  if (result.dims == dims) return result;
  return map(Kind::kAdd, {result, floats(std::vector<float>(element_count(fixed)), fixed)});
}

Value ServedBuilder::keys_at(const Value& keys, const Value& places) {
  return add(Kind::kKeys, {keys, places}, Type::kInt64, places.dims);
}

Value ServedBuilder::binary_search(const Value& keys, const Value& ids) {
  Value places = map(Kind::kMul, {ids, number(0, ids)});
  for (int64_t span = keys.dims[0]; span > 1; span -= span / 2) {
    const int64_t half = span / 2;
    const auto length = static_cast<double>(half);
    const Value probe = keys_at(keys, map(Kind::kAdd, {places, number(length - 1, ids)}));
    const Value skips = less(probe, ids, Type::kInt64);
    places = map(Kind::kAdd, {places, map(Kind::kMul, {skips, number(length, ids)})});
  }
  return places;
}

Value ServedBuilder::integers(const std::vector<int64_t>& values, const Dims& dims) {
  return stored(source_of(std::to_string(model_.tensors.size()), {DType::kI64, dims}, values));
}

Value ServedBuilder::regroup(const Value& x, const Dims& dims) {
  return add(Kind::kReshape, {x}, x.type, dims, dims);
}

ServedModel ServedBuilder::finish(const Value& scores) && {
  add(Kind::kCopy, {scores}, scores.type, scores.dims);
  model_.ops.back().output.name = "scores";
  std::ranges::sort(model_.inputs, {}, [](const ServedInput& input) {
    return std::tuple(input.kind != ServedInput::Kind::kDense, input.field, input.kind);
  });
  return std::move(model_);
}

}  // namespace lockstep
