// Elementwise arithmetic, comparisons and casts. Integers are held in f64, and booleans in f32.
#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/passes/analysis.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

// The operand with fewer axes lines up with the other from `axis`.
std::pair<Tensor, Tensor> aligned(const Op& op, Tensor x, Tensor y) {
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

std::pair<Tensor, Tensor> aligned_operands(const Op& op) {
  const Tensor x = op.in("X");
  return aligned(op, x, op.in("Y"));
}

template <ScalarOp Kind>
void lower_binary(Op& op) {
  const auto [x, y] = aligned_operands(op);
  if (Kind == ScalarOp::kDiv && is_integer(op.result_type()))
    return op.set("Out", op.scope().quotient(x, y));
  const Tensor result = map(Kind, {x, y});
  op.set("Out", op.result_type() == ElementType::kBool && Kind != ScalarOp::kDiv
                    ? 1 - equals(result, 0)
                    : result);
}

template <ScalarOp Kind>
void lower_choice(Op& op) {
  const Tensor first = op.moved("X");
  const auto [x, y] = aligned(op, first, op.moved("Y"));
  op.set("Out", map(Kind, {x, y}));
}

void lower_power(Op& op) {
  const auto [x, y] = aligned_operands(op);
  set_power(op, x, y);
}

// The input's integers stay ids, so that their remainders can be looked up.
void lower_remainder(Op& op) {
  if (!is_integer(op.result_type())) throw InputError("only integers are supported");
  Value x = op.value("X");
  const Value y = op.value("Y");
  auto* ids = std::get_if<Ids>(&x.content);
  const auto is_plain = [](const Ids::Column& id) { return id.modulus == 0 && !id.is_narrowed; };
  if (ids != nullptr && std::ranges::all_of(ids->columns, is_plain) &&
      (y.type.elements() == 1 ? y.type.rank() <= x.type.rank() : y.type.dims == x.type.dims)) {
    Tensor divisor = op.moved(y);
    while (node_of(divisor).as<primitive::Reshape>()) divisor = input_of(divisor, 0);
    const auto* number = node_of(divisor).as<primitive::Constant>();
    if (number != nullptr && number->value >= 1 && number->value < 0x1p53) {
      for (Ids::Column& id : ids->columns) id.modulus = static_cast<int64_t>(number->value);
      return op.set("Out", x);
    }
  }
  const auto [dividend, divisor] = aligned_operands(op);
  op.set("Out", op.scope().remainder(dividend, divisor));
}

void lower_multiply(Op& op) {
  const Value x = op.value("X");
  if (x.as<SparseGradient>() != nullptr && op.value("Y").type.elements() == 1) {
    op.set("Out", scaled(x, reshape(op.in("Y"), {}), op.scope()));
  } else {
    lower_binary<ScalarOp::kMul>(op);
  }
}

// Whether rounding the other side of a comparison to f32 cannot change the result.
bool is_small(const Op& op, const Value& value) {
  if (value.as<Ids>() != nullptr) return false;
  return op.scope().integers().is_known_below(op.scope().tensor(value), kFloatBits);
}

template <Tensor (*Test)(Tensor, Tensor)>
Tensor compared(const Op& op, bool are_integers) {
  Scope& scope = op.scope();
  const Value a = op.value("X");
  const Value b = op.value("Y");
  if (!are_integers || is_small(op, a) || is_small(op, b)) {
    const Tensor first = scope.tensor(a);
    const auto [x, y] = aligned(op, first, scope.tensor(b));
    return Test(x, y);
  }
  const Tensor first = scope.exact(a);
  const auto [x, y] = aligned(op, first, scope.exact(b));
  const Tensor result = Test(x, y);
  if (const Tensor whole = scope.integers().in_64_bits(result)) return whole;
  // Rounding keeps the order of two integers, unless it makes them equal.
  scope.integers().require_below(or_zero(equals(x, y), x), kDoubleBits, result);
  return result;
}

template <Tensor (*Test)(Tensor, Tensor)>
void lower_comparison(Op& op) {
  const bool are_integers = is_integer(op.input_type("X")) && is_integer(op.input_type("Y"));
  op.set("Out", cast(compared<Test>(op, are_integers), DType::kF32));
}

template <Tensor (*Test)(Tensor, Tensor)>
void lower_logical(Op& op) {
  op.set("Out", cast(compared<Test>(op, false), DType::kF32));
}

Tensor is_less(Tensor x, Tensor y) { return x < y; }
Tensor is_greater(Tensor x, Tensor y) { return x > y; }
Tensor is_at_most(Tensor x, Tensor y) { return (x < y) + equals(x, y); }
Tensor is_at_least(Tensor x, Tensor y) { return is_at_most(y, x); }
Tensor is_unequal(Tensor x, Tensor y) { return 1 - equals(x, y); }
Tensor both(Tensor x, Tensor y) { return (1 - equals(x, 0)) * (1 - equals(y, 0)); }
Tensor either(Tensor x, Tensor y) { return 1 - equals(x, 0) * equals(y, 0); }

void lower_bitwise_and(Op& op) {
  if (op.result_type() == ElementType::kBool) return lower_logical<both>(op);
  const auto [x, y] = aligned_operands(op);
  const TensorType type = (x + y).type();
  const std::optional<Dims> a = op.known(value_of(broadcast(x, type)));
  const std::optional<Dims> b = op.known(value_of(broadcast(y, type)));
  if (!a || !b) throw InputError("its integers must be constants; use remainders instead");
  std::vector<double> values(a->size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>((*a)[i] & (*b)[i]);
  op.set("Out", listed_tensor(op.graph(), values, type));
}

void lower_scale(Op& op) {
  const Value x = op.value("X");
  const Tensor factor = op.scalar("ScaleTensor", "scale", 1);
  const double bias = op.in_result_type(op.number("bias", 0));
  if (x.as<SparseGradient>() != nullptr) {
    if (bias != 0) throw InputError("a bias cannot be added to a sparse gradient");
    op.set("Out", scaled(x, factor, op.scope()));
    return;
  }
  const Tensor whole_factor =
      op.has("ScaleTensor") && is_integer(op.result_type()) ? truncated(factor) : factor;
  if (bias == 0) {
    op.set("Out", op.in("X") * whole_factor);
  } else if (op.flag("bias_after_scale", true)) {
    op.set("Out", op.partial(op.in("X") * whole_factor) + bias);
  } else {
    op.set("Out", op.partial(op.in("X") + bias) * whole_factor);
  }
}

void lower_clip(Op& op) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Tensor x = op.moved("X");
  const Tensor low = stop_gradient(op.scalar("Min", "min", -kLargest));
  const Tensor high = stop_gradient(op.scalar("Max", "max", kLargest));
  // Selects, not kMin and kMax, so that a NaN stays one. The gradient is zero at the bounds.
  op.set("Out", select(is_at_most(x, low), low, select(is_at_least(x, high), high, x)));
}

void lower_sum(Op& op) {
  const Tensors terms = op.all_in("X");
  Tensor total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) total = op.partial(total + terms[i]);
  op.set("Out", total);
}

void lower_increment(Op& op) {
  op.set("Out", op.in("X") + op.in_result_type(op.number("step", 1)));
}

void narrow_to_int32(Op& op, Value x) {
  if (auto* ids = std::get_if<Ids>(&x.content)) {
    for (Ids::Column& id : ids->columns) id.is_narrowed = true;
  } else if (const auto* tensor = x.as<Tensor>()) {
    x = value_of(op.scope().narrowed(*tensor));
  } else if (const auto* known = x.as<Integers>()) {
    const auto fits = [](int64_t n) {
      return Integers::repeats_in(n) > 0 || std::in_range<int32_t>(n);
    };
    if (!std::ranges::all_of(known->values, fits)) throw InputError("X does not fit an int32");
  }
  op.set("Out", x);
}

// An input that was only widened needs no more bits than it has.
Tensor narrowed_to_float(Tensor x) {
  const bool is_widened = is_cast(node_of(x)) && input_of(x, 0).type().dtype == DType::kF32;
  return is_widened ? input_of(x, 0) : cast(x, DType::kF32);
}

void lower_cast(Op& op) {
  const Value x = op.value("X");
  const ElementType from = element_type_from(op.integer("in_dtype", -1));
  const ElementType to = element_type_from(op.integer("out_dtype", -1));
  if (to == ElementType::kOther) {
    throw InputError("its dtype is not supported; use float32");
  }
  if (from == ElementType::kInt64 && to == ElementType::kInt32) {
    narrow_to_int32(op, x);
  } else if (to == from || (is_integer(to) && (is_integer(from) || from == ElementType::kBool))) {
    op.set("Out", x);
  } else if (is_integer(to)) {
    op.set("Out", truncated(op.in("X")));
  } else if (to == ElementType::kBool) {
    op.set("Out", cast(1 - equals(op.scope().tensor(x), 0), DType::kF32));
  } else {
    op.set("Out", to == ElementType::kFloat64 ? op.scope().exact(x)
                                              : narrowed_to_float(op.scope().tensor(x)));
  }
}

void lower_copy(Op& op) { op.set("Out", op.value("X")); }

void lower_where(Op& op) {
  op.set("Out", select(op.moved("Condition"), op.moved("X"), op.moved("Y")));
}

}  // namespace

void set_result(Op& op, Tensor result) {
  op.set("Out", is_integer(op.result_type()) ? truncated(result) : result);
}

void set_power(Op& op, Tensor base, Tensor exponent) {
  Tensor power = map(ScalarOp::kPow, {base, exponent});
  if (is_integer(op.result_type())) {
    // A GPU's power may be off in its last two bits, so it must have some to spare.
    constexpr int kPowerBits = 48;
    power = truncated(power + ((power > 0) - (power < 0)) * 0.25);
    op.scope().integers().require_below(power, kPowerBits, power);
  }
  op.set("Out", power);
}

Value changed(Value x, Scope& scope, const std::function<Tensor(Tensor)>& change) {
  auto* gradient = std::get_if<SparseGradient>(&x.content);
  if (gradient == nullptr) return value_of(change(scope.tensor(x)));
  change_derivatives(gradient->rows, change);
  return x;
}

OpFamily arithmetic_ops() {
  return elementwise_family(
      {"Arithmetic",
       {{"elementwise_add", lower_binary<ScalarOp::kAdd>},
        {"elementwise_sub", lower_binary<ScalarOp::kSub>},
        {"elementwise_mul", lower_multiply},
        {"elementwise_div", lower_binary<ScalarOp::kDiv>},
        {"elementwise_pow", lower_power},
        {"elementwise_mod", lower_remainder, "Of integers"},
        {"elementwise_max", lower_choice<ScalarOp::kMax>},
        {"elementwise_min", lower_choice<ScalarOp::kMin>},
        {"scale", lower_scale},
        {"clip", lower_clip, "A sparse gradient becomes dense"},
        {"sum", lower_sum, "A sparse gradient becomes dense"},
        {"increment", lower_increment},
        {"cast", lower_cast, "16-bit floats are held in FP32"},
        {"assign", lower_copy},
        {"memcpy", lower_copy},
        {"where", lower_where},
        {"less_than", lower_comparison<is_less>},
        {"less_equal", lower_comparison<is_at_most>},
        {"greater_than", lower_comparison<is_greater>},
        {"greater_equal", lower_comparison<is_at_least>},
        {"equal", lower_comparison<equals>},
        {"not_equal", lower_comparison<is_unequal>},
        {"logical_and", lower_logical<both>},
        {"logical_or", lower_logical<either>},
        {"logical_not", [](Op& op) { op.set("Out", cast(equals(op.in("X"), 0), DType::kF32)); }},
        {"bitwise_and", lower_bitwise_and, "Of booleans, or of integers that are constants"}}});
}

}  // namespace lockstep::ops
