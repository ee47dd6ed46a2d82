// Functions of a float without branches or calls, so that loops over them are vectorised. They sum
// Taylor series in double, and are within one unit in the last place.
#pragma once

#include "devices/cpu/kernels/simd/vector.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {

inline constexpr double kLn2 = 0x1.62e42fefa39efp-1;
inline constexpr double kPi = 0x1.921fb54442d18p+1;
// Adding this rounds to an integer, which is then the sum's lowest bits.
inline constexpr double kRounder = 0x1.8p52;
// Beyond this, too few bits of the remainder by pi are right.
inline constexpr float kLargestAngle = 64;

LOCKSTEP_INLINE uint64_t bits_of(double x) { return __builtin_bit_cast(uint64_t, x); }

LOCKSTEP_INLINE double polynomial(double /*x*/, double last) { return last; }

template <typename... Rest>
LOCKSTEP_INLINE double polynomial(double x, double first, Rest... rest) {
  return first + x * polynomial(x, rest...);
}

// exp(x) = scale * (1 + excess), which keeps exp(x) - 1 accurate near 0.
struct Exponential {
  LOCKSTEP_INLINE explicit Exponential(double x) {
    x = x > 200 ? 200 : x;
    x = x < -200 ? -200 : x;
    const double shifted = x * (1 / kLn2) + kRounder;
    const double r = x - (shifted - kRounder) * kLn2;
    scale = __builtin_bit_cast(double, (bits_of(shifted) + 1023) << 52);
    excess = r * polynomial(r, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040,
                            1.0 / 40320);
  }

  double scale;
  double excess;
};

LOCKSTEP_INLINE float exponential(float x) {
  const Exponential e(x);
  return static_cast<float>(e.scale * (1 + e.excess));
}

// For a softmax, in float throughout: within 3 units in the last place, up to x = 88. It is 0 where
// the result would be denormal.
LOCKSTEP_INLINE float quick_exponential(float x) {
  constexpr float kRounding = 0x1.8p23F;
  const float shifted = x * 1.44269504F + kRounding;
  const float n = shifted - kRounding;
  const float r = x - n * 0.693359375F + n * 2.12194440e-4F;
  const float series =
      1 +
      r * (1 + r * (0.5F + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720))))));
  const auto scale = __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, shifted) + 127) << 23);
  return x < -87 ? 0 : series * scale;
}

LOCKSTEP_INLINE float hyperbolic_tangent(float x) {
  const Exponential e(2.0 * x);
  const double less_one = e.scale * e.excess + (e.scale - 1);
  return __builtin_copysignf(static_cast<float>(less_one / (less_one + 2)), x);
}

// x = 2^n * m with m between sqrt(1/2) and sqrt(2), and log(m) = 2 * atanh((m - 1) / (m + 1)).
LOCKSTEP_INLINE float logarithm(float x) {
  constexpr uint32_t kRootHalf = 0x3F3504F3;
  const bool denormal = x < 0x1p-126F;
  const auto bits = __builtin_bit_cast(uint32_t, denormal ? x * 0x1p24F : x);
  const int32_t n = static_cast<int32_t>(bits - kRootHalf) >> 23;
  const double m = __builtin_bit_cast(float, bits - (static_cast<uint32_t>(n) << 23));
  const double s = (m - 1) / (m + 1);
  const double series = s * polynomial(s * s, 2.0, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9);
  auto result = static_cast<float>((denormal ? n - 24 : n) * kLn2 + series);
  result = x < __builtin_inff() ? result : x;
  result = x == 0 ? -__builtin_inff() : result;
  return x < 0 ? __builtin_nanf("") : result;
}

// x = (n - 1/2) * pi + r, and cos(x) = (-1)^n * sin(r). For |x| up to kLargestAngle.
LOCKSTEP_INLINE float cosine(float x) {
  const double shifted = x * (1 / kPi) + 0.5 + kRounder;
  const double r = x - (shifted - kRounder - 0.5) * kPi;
  const double sine = r * polynomial(r * r, 1.0, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880,
                                     -1.0 / 39916800, 1.0 / 6227020800);
  return static_cast<float>(__builtin_bit_cast(double, bits_of(sine) ^ bits_of(shifted) << 63));
}

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
