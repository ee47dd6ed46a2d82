// Arithmetic in f64 that also bounds the error of doing the same in a narrower type.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "core/expr.h"
#include "tests/runtime/reference.h"

namespace lockstep::test::reference {

using Values = std::vector<Estimate>;

inline constexpr double kRoundoff = 0x1p-23;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline double exact(ScalarOp op, double a, double b, double c) {
  switch (op) {
    case ScalarOp::kCopy: return a;
    case ScalarOp::kNeg: return -a;
    case ScalarOp::kAbs: return std::abs(a);
    case ScalarOp::kExp: return std::exp(a);
    case ScalarOp::kLog: return std::log(a);
    case ScalarOp::kLog1p: return std::log1p(a);
    case ScalarOp::kSqrt: return std::sqrt(a);
    case ScalarOp::kTanh: return std::tanh(a);
    case ScalarOp::kSigmoid: return 1 / (1 + std::exp(-a));
    case ScalarOp::kSoftplus: return a > 40 ? a : std::log1p(std::exp(a));
    case ScalarOp::kRelu: return std::max(a, 0.0);
    case ScalarOp::kFloor: return std::floor(a);
    case ScalarOp::kCos: return std::cos(a);
    case ScalarOp::kErf: return std::erf(a);
    case ScalarOp::kIsFinite: return std::isfinite(a) ? 1 : 0;
    case ScalarOp::kAdd: return a + b;
    case ScalarOp::kSub: return a - b;
    case ScalarOp::kMul: return a * b;
    case ScalarOp::kDiv: return a / b;
    case ScalarOp::kPow: return std::pow(a, b);
    case ScalarOp::kMax: return std::max(a, b);
    case ScalarOp::kMin: return std::min(a, b);
    case ScalarOp::kLess: return a < b ? 1 : 0;
    case ScalarOp::kEqual: return a == b ? 1 : 0;
    case ScalarOp::kSelect: return a != 0 ? b : c;
  }
  throw_bug("unknown scalar op");
}

inline double roundoff_of(ScalarOp op) {
  using enum ScalarOp;
  for (ScalarOp other : {kCopy, kNeg, kAbs, kRelu, kFloor, kIsFinite, kMax, kMin, kLess, kSelect}) {
    if (op == other) return 0;
  }
  return op == kAdd || op == kSub || op == kMul || op == kDiv ? kRoundoff : 4 * kRoundoff;
}

// The error is the farthest that the result moves with each operand at either end of its range.
inline Estimate apply(ScalarOp op, Estimate a, Estimate b = {}, Estimate c = {}) {
  Estimate y{exact(op, a.value, b.value, c.value)};
  if (op == ScalarOp::kEqual) {
    // Either may stand in for the other in f32, and so may a third that is as near.
    y.error = std::abs(a.value - b.value) < a.error + b.error ? 1 : 0;
    return y;
  }
  for (int corner = 0; corner < 1 << operand_count(op); ++corner) {
    const auto end = [corner](Estimate x, int bit) {
      return x.value + ((corner >> bit & 1) != 0 ? x.error : -x.error);
    };
    const double moved = std::abs(exact(op, end(a, 0), end(b, 1), end(c, 2)) - y.value);
    y.error = std::isnan(moved) ? kInfinity : std::max(y.error, moved);
  }
  if (op == ScalarOp::kCos) y.error = a.error + kRoundoff;
  if (op == ScalarOp::kDiv && b.error >= std::abs(b.value)) y.error = kInfinity;
  if (op == ScalarOp::kSelect && a.error > 0) {
    y.error = std::abs(b.value - c.value) + b.error + c.error;
  }
  if (y.value != 0 && roundoff_of(op) > 0) y.error += roundoff_of(op) * std::abs(y.value) + 1e-37;
  return y;
}

inline Estimate rounded(Estimate x, DType dtype) {
  const double size = std::abs(x.value) + x.error;
  if (dtype == DType::kBF16) x.error += size * 0x1p-8;
  if (dtype == DType::kF16 && size > 0) x.error += size * 0x1p-10 + 0x1p-24;
  if (dtype == DType::kF32 && (x.error > 0 || x.value != static_cast<float>(x.value))) {
    x.error += size * kRoundoff;
  }
  return x;
}

// Allows for any order of its terms. Equal terms can all round the same way, so the bound is the
// worst case's.
class Sum {
 public:
  void add(Estimate a, Estimate b = {1, 0}) {
    total_.value += a.value * b.value;
    total_.error += a.error * (std::abs(b.value) + b.error) + b.error * std::abs(a.value);
    sizes_ += std::abs(a.value * b.value);
    ++terms_;
  }
  Estimate total() const {
    return {total_.value, total_.error + (terms_ + 2) * kRoundoff / 2 * sizes_};
  }

 private:
  Estimate total_;
  double sizes_ = 0;
  double terms_ = 0;
};

}  // namespace lockstep::test::reference
