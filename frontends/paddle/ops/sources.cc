// Constants and shapes.
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "core/graph.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

constexpr double kLargestKnownInteger = 0x1p53;
constexpr int64_t kMaxListedValues = 1024;

TensorType filled_type(const Op& op, Dims dims) {
  const bool batched = !dims.empty() && dims[0] == Integers::kRows;
  if (batched) dims[0] = op.graph().row_capacity();
  check_dims(dims);
  const ElementType type = op.result_type();
  if (type == ElementType::kOther) throw InputError("its dtype is not supported; use float32");
  return {op.number_for_result(0).type().dtype, dims, batched ? Extent::rows() : Extent()};
}

void fill(Op& op, const Dims& dims) {
  const TensorType type = filled_type(op, dims);
  if (op.has("ValueTensor")) {
    const Tensor value = reshape(op.moved("ValueTensor"), {});
    op.set("Out", broadcast(is_integer(op.result_type()) ? truncated(value) : value, type));
    return;
  }
  const double value = op.in_result_type(fill_value(op));
  if (is_integer(op.result_type()) && std::abs(value) < kLargestKnownInteger && !type.batched() &&
      type.elements() == 1) {
    op.set("Out", Value{Integers{{static_cast<int64_t>(value)}}, type});
    return;
  }
  op.set("Out", constant(op.graph(), value, type));
}

Dims shape_of(const Value& value) {
  if (value.folded) throw InputError("its input's axis 0 is a multiple of the batch");
  Dims dims = value.type.dims;
  if (value.type.batched()) dims[0] = Integers::kRows;
  return dims;
}

void lower_fill_constant(Op& op) { fill(op, op.list("ShapeTensor", "ShapeTensorList", "shape")); }

void lower_fill_like(Op& op) { fill(op, shape_of(op.value("X"))); }

void lower_fill_batch_size_like(Op& op) {
  const Dims like = shape_of(op.value("Input"));
  Dims dims = op.integers("shape");
  const int from = normal_axis(op.integer("input_dim_idx", 0), static_cast<int>(like.size()));
  const int to = normal_axis(op.integer("output_dim_idx", 0), static_cast<int>(dims.size()));
  dims[to] = like[from];
  fill(op, dims);
}

void lower_assign_value(Op& op) {
  const std::vector<double> values = listed_values(op);
  const TensorType type = filled_type(op, op.integers("shape"));
  if (std::ssize(values) != type.elements() || type.elements() > kMaxListedValues) {
    throw InputError("it lists {} values for {}; the limit is {}, and a parameter can hold more",
                     values.size(), to_string(type), kMaxListedValues);
  }
  const auto element = [&](double value) { return constant(op.graph(), value, {type.dtype, {1}}); };
  op.set("Out", reshape(concat(map_each(values, element), 0), type.dims));
}

void lower_shape(Op& op) {
  const Dims dims = shape_of(op.value("Input"));
  op.set("Out", Value{Integers{dims}, {DType::kF64, {std::ssize(dims)}}});
}

}  // namespace

double fill_value(const SourceOp& op) {
  const std::string text = op.text("str_value");
  if (text.empty()) return op.number("value", 0);
  double value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc{}) {
    throw InputError("str_value is {}, which is not a number", quote(text));
  }
  return value;
}

std::vector<double> listed_values(const SourceOp& op) {
  for (const char* name :
       {"values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values"}) {
    if (!op.numbers(name).empty()) return op.numbers(name);
  }
  return {};
}

OpFamily source_ops() {
  return {"Constants",
          {{"fill_constant", lower_fill_constant},
           {"fill_any_like", lower_fill_like},
           {"fill_zeros_like", lower_fill_like},
           {"fill_constant_batch_size_like", lower_fill_batch_size_like},
           {"assign_value", lower_assign_value, "Up to 1,024 values in the main program"},
           {"shape", lower_shape, "A shape that is used as a shape must not be computed with"}}};
}

}  // namespace lockstep::ops
