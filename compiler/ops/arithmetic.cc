// Elementwise arithmetic, comparisons and casts. Integers and booleans are held as floats.
#include <algorithm>
#include <limits>
#include <utility>

#include "compiler/ops/op_def.h"
#include "core/error.h"

namespace lockstep::ops {
namespace {

void set_result(Op& op, Tensor result) {
  op.set("Out", is_integer(op.output_type("Out")) ? truncated(result) : result);
}

// The operand with fewer axes lines up with the other from `axis`.
std::pair<Tensor, Tensor> aligned_operands(const Op& op) {
  Tensor x = op.in("X");
  Tensor y = op.in("Y");
  const int64_t axis = op.integer("axis", -1);
  const int rank = std::max(x.rank(), y.rank());
  Tensor& smaller = x.rank() < y.rank() ? x : y;
  if (axis != -1 && smaller.rank() < rank) {
    Dims dims = smaller.dims();
    dims.resize(std::max<size_t>(dims.size(), rank - normal_axis(axis, rank)), 1);
    smaller = reshape(smaller, dims);
  }
  return {x, y};
}

template <ScalarOp Kind>
void lower_binary(Op& op) {
  const auto [x, y] = aligned_operands(op);
  const Tensor result = map(Kind, {x, y});
  if (Kind == ScalarOp::kDiv) {
    set_result(op, result);
  } else {
    op.set("Out", result);
  }
}

void lower_multiply(Op& op) {
  const Value x = op.value("X");
  if (x.as<SparseGradient>() != nullptr && op.value("Y").type.elements() == 1) {
    op.set("Out", scaled(x, reshape(op.in("Y"), {}), op.scope()));
  } else {
    lower_binary<ScalarOp::kMul>(op);
  }
}

template <Tensor (*Test)(Tensor, Tensor)>
void lower_comparison(Op& op) {
  const auto [x, y] = aligned_operands(op);
  op.set("Out", cast(Test(x, y), DType::kF32));
}

Tensor is_less(Tensor x, Tensor y) { return x < y; }
Tensor is_greater(Tensor x, Tensor y) { return x > y; }
Tensor is_at_most(Tensor x, Tensor y) { return (x < y) + equals(x, y); }
Tensor is_at_least(Tensor x, Tensor y) { return is_at_most(y, x); }
Tensor is_equal(Tensor x, Tensor y) { return equals(x, y); }
Tensor is_unequal(Tensor x, Tensor y) { return 1 - equals(x, y); }
Tensor both(Tensor x, Tensor y) { return (1 - equals(x, 0)) * (1 - equals(y, 0)); }
Tensor either(Tensor x, Tensor y) { return 1 - equals(x, 0) * equals(y, 0); }

void lower_scale(Op& op) {
  const Value x = op.value("X");
  const Tensor factor = op.scalar("ScaleTensor", "scale", 1);
  const double bias = op.in_result_type(op.number("bias", 0));
  if (x.as<SparseGradient>() != nullptr) {
    if (bias != 0) throw InputError("a bias cannot be added to a sparse gradient");
    op.set("Out", scaled(x, factor, op.scope()));
  } else if (bias == 0) {
    set_result(op, op.in("X") * factor);
  } else if (op.flag("bias_after_scale", true)) {
    set_result(op, op.in("X") * factor + bias);
  } else {
    set_result(op, (op.in("X") + bias) * factor);
  }
}

void lower_clip(Op& op) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Tensor x = op.in("X");
  const Tensor low = stop_gradient(op.scalar("Min", "min", -kLargest));
  const Tensor high = stop_gradient(op.scalar("Max", "max", kLargest));
  // Selects, not kMin and kMax, so that a NaN stays one. The gradient is zero at the bounds.
  op.set("Out", select(is_at_most(x, low), low, select(is_at_least(x, high), high, x)));
}

void lower_sum(Op& op) {
  const std::vector<Tensor> terms = op.all_in("X");
  Tensor total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) total = total + terms[i];
  op.set("Out", total);
}

void lower_cast(Op& op) {
  const Value x = op.value("X");
  const ElementType from = element_type_from(op.integer("in_dtype", -1));
  const ElementType to = element_type_from(op.integer("out_dtype", -1));
  if (to == ElementType::kOther) {
    throw InputError("its dtype is not supported; use float32");
  }
  if (to == from || (is_integer(to) && (is_integer(from) || from == ElementType::kBool))) {
    op.set("Out", x);
  } else if (is_integer(to)) {
    op.set("Out", truncated(op.in("X")));
  } else if (to == ElementType::kBool) {
    op.set("Out", cast(1 - equals(op.in("X"), 0), DType::kF32));
  } else {
    op.set("Out", cast(op.in("X"), to == ElementType::kFloat64 ? DType::kF64 : DType::kF32));
  }
}

void lower_copy(Op& op) { op.set("Out", op.value("X")); }

void lower_where(Op& op) { op.set("Out", select(op.in("Condition"), op.in("X"), op.in("Y"))); }

}  // namespace

Value scaled(Value x, Tensor factor, Scope& scope) {
  auto* gradient = std::get_if<SparseGradient>(&x.content);
  if (gradient == nullptr) return value_of(scope.tensor(x) * factor);
  change_derivatives(gradient->rows, [&](Tensor part) { return part * factor; });
  return x;
}

OpFamily arithmetic_ops() {
  return {"Arithmetic",
          {{"elementwise_add", lower_binary<ScalarOp::kAdd>},
           {"elementwise_sub", lower_binary<ScalarOp::kSub>},
           {"elementwise_mul", lower_multiply},
           {"elementwise_div", lower_binary<ScalarOp::kDiv>},
           {"elementwise_pow", lower_binary<ScalarOp::kPow>},
           {"elementwise_max", lower_binary<ScalarOp::kMax>},
           {"elementwise_min", lower_binary<ScalarOp::kMin>},
           {"scale", lower_scale},
           {"clip", lower_clip, "A sparse gradient becomes dense"},
           {"sum", lower_sum, "A sparse gradient becomes dense"},
           {"increment", [](Op& op) { op.set("Out", op.in("X") + op.number("step", 1)); }},
           {"cast", lower_cast, "16-bit floats are held in FP32"},
           {"assign", lower_copy},
           {"memcpy", lower_copy},
           {"where", lower_where},
           {"less_than", lower_comparison<is_less>},
           {"less_equal", lower_comparison<is_at_most>},
           {"greater_than", lower_comparison<is_greater>},
           {"greater_equal", lower_comparison<is_at_least>},
           {"equal", lower_comparison<is_equal>},
           {"not_equal", lower_comparison<is_unequal>},
           {"logical_and", lower_comparison<both>},
           {"logical_or", lower_comparison<either>},
           {"logical_not", [](Op& op) { op.set("Out", equals(op.in("X"), 0)); }}}};
}

}  // namespace lockstep::ops
