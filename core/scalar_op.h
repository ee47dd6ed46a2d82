#pragma once

#include <cstdint>

// Every elementwise operation, as X(enumerator, function in devices/math/scalar.h, operands).
// Comparisons give 0 or 1.
#define LOCKSTEP_SCALAR_OPS(X) \
  X(kCopy, copy, 1)            \
  X(kNeg, neg, 1)              \
  X(kAbs, abs, 1)              \
  X(kExp, exp, 1)              \
  X(kLog, log, 1)              \
  X(kLog1p, log1p, 1)          \
  X(kSqrt, sqrt, 1)            \
  X(kTanh, tanh, 1)            \
  X(kSigmoid, sigmoid, 1)      \
  X(kSoftplus, softplus, 1)    \
  X(kRelu, relu, 1)            \
  X(kFloor, floor, 1)          \
  X(kCos, cos, 1)              \
  X(kErf, erf, 1)              \
  X(kIsFinite, is_finite, 1)   \
  X(kAdd, add, 2)              \
  X(kSub, sub, 2)              \
  X(kMul, mul, 2)              \
  X(kDiv, div, 2)              \
  X(kPow, pow, 2)              \
  X(kMax, max, 2)              \
  X(kMin, min, 2)              \
  X(kLess, less, 2)            \
  X(kEqual, equal, 2)          \
  X(kSelect, select, 3)

namespace lockstep {

enum class ScalarOp : uint8_t {
#define LOCKSTEP_ENUMERATOR(enumerator, function, operands) enumerator,
  LOCKSTEP_SCALAR_OPS(LOCKSTEP_ENUMERATOR)
#undef LOCKSTEP_ENUMERATOR
};

enum class Reduction : uint8_t { kSum, kMax, kMin, kProduct };

}  // namespace lockstep
