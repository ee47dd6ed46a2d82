// Constants and shapes.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "core/graph.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

constexpr double kLargestKnownInteger = 0x1p53;
constexpr int64_t kMaxListedValues = 1024;

DType filled_dtype(const Op& op) {
  if (op.result_type() == ElementType::kOther)
    throw InputError("its dtype is not supported; use float32");
  return op.number_for_result(0).type().dtype;
}

Value filled(const Op& op, const TensorType& type) {
  check_dims(type.dims);
  if (op.has("ValueTensor")) {
    const Tensor value = reshape(op.moved("ValueTensor"), {});
    return value_of(broadcast(is_integer(op.result_type()) ? truncated(value) : value, type));
  }
  const double value = op.in_result_type(fill_value(op));
  if (is_integer(op.result_type()) && std::abs(value) < kLargestKnownInteger && !type.batched() &&
      type.elements() == 1) {
    return {Integers{{static_cast<int64_t>(value)}}, type};
  }
  return value_of(constant(op.graph(), value, type));
}

// `shape` is as shape_of() gives it.
void fill(Op& op, Dims shape) {
  const auto rows = std::ranges::find_if(shape, Integers::repeats_in);
  if (rows == shape.end()) return op.set("Out", filled(op, {filled_dtype(op), shape}));
  const auto axis = static_cast<int>(rows - shape.begin());
  std::rotate(shape.begin(), rows, rows + 1);
  const TensorType type =
      rows_type(op.graph(), filled_dtype(op), shape, Integers::repeats_in(shape[0]));
  op.set("Out", with_rows_on(filled(op, type), axis));
}

void lower_fill_constant(Op& op) { fill(op, op.list("ShapeTensor", "ShapeTensorList", "shape")); }

void lower_fill_like(Op& op) {
  const TensorType like = op.value("X").type;
  op.set("Out", filled(op, {filled_dtype(op), like.dims, like.extent}));
}

void lower_fill_batch_size_like(Op& op) {
  const Dims like = shape_of(op.graph(), op.value("Input"));
  Dims dims = op.integers("shape");
  const int from = normal_axis(op.integer("input_dim_idx", 0), static_cast<int>(like.size()));
  const int to = normal_axis(op.integer("output_dim_idx", 0), static_cast<int>(dims.size()));
  dims[to] = like[from];
  fill(op, dims);
}

void lower_assign_value(Op& op) {
  const TensorType type{filled_dtype(op), op.integers("shape")};
  check_dims(type.dims);
  const std::string stored = stored_values_of(op);
  if (!op.scope().environment().stored.contains(stored))
    return op.set("Out", listed_tensor(op.graph(), listed_values(op), type));
  op.set("Out", stop_gradient(reshape(cast(op.scope().stored(stored), type.dtype), type.dims)));
}

void lower_range(Op& op) {
  const auto bound = [&](std::string_view parameter) {
    const auto* known = op.scope().known_values().of(op.scope().tensor(op.value(parameter)));
    if (known == nullptr)
      throw InputError("{} must come from constants and fixed shapes", parameter);
    return known->front();
  };
  const double start = bound("Start");
  const double step = bound("Step");
  const double count = std::ceil((bound("End") - start) / step);
  if (!(count >= 1 && count <= std::ldexp(1, kFloatBits)))
    throw InputError("it must count from 1 to 2^{} numbers", kFloatBits);
  const Tensor places = cast(iota(op.graph(), static_cast<int64_t>(count)), filled_dtype(op));
  op.set("Out", places * step + start);
}

void lower_size(Op& op) {
  const Value x = op.value("Input");
  require_whole(x);
  const int64_t count = x.type.elements() / (x.type.batched() ? op.graph().row_capacity() : 1);
  if (x.type.batched() && count > INT32_MAX) throw InputError("a row has over 2^31 elements");
  op.set("Out",
         Value{Integers{{x.type.batched() ? Integers::rows_times(count) : count}}, {DType::kF64}});
}

void lower_shape(Op& op) {
  const Dims dims = shape_of(op.graph(), op.value("Input"));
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

std::string stored_values_of(const SourceOp& op) {
  const bool is_large =
      op.type == "assign_value" && std::ssize(listed_values(op)) > kMaxListedValues;
  return is_large ? op.output("Out") + ".values" : "";
}

Tensor listed_tensor(Graph& graph, const std::vector<double>& values, const TensorType& type) {
  if (std::ssize(values) != type.elements() || type.elements() > kMaxListedValues) {
    throw InputError("it lists {} values for {}; the limit is {}, and a parameter can hold more",
                     values.size(), to_string(type), kMaxListedValues);
  }
  const auto element = [&](double value) { return constant(graph, value, {type.dtype, {1}}); };
  return reshape(concat(map_each(values, element), 0), type.dims);
}

OpFamily source_ops() {
  return {"Constants",
          {{"fill_constant", lower_fill_constant},
           {.type = "fill_any_like", .lower = lower_fill_like, .is_elementwise = true},
           {.type = "fill_zeros_like", .lower = lower_fill_like, .is_elementwise = true},
           {"fill_constant_batch_size_like", lower_fill_batch_size_like},
           {"assign_value", lower_assign_value,
            "Over 1,024 values are saved with the model, as `NAME.values`"},
           {"range", lower_range, "Its bounds come from constants and fixed shapes"},
           {"shape", lower_shape, "In a shape, the number of rows must not be computed with"},
           {"size", lower_size}}};
}

}  // namespace lockstep::ops
