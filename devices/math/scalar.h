// Scalar maths, written once for the CPU and for generated CUDA kernels, which embed this file.
#ifndef LOCKSTEP_DEVICES_MATH_SCALAR_H_
#define LOCKSTEP_DEVICES_MATH_SCALAR_H_

#ifdef __CUDACC__
#define LOCKSTEP_INLINE __device__ __forceinline__
#else
#include <math.h>
#define LOCKSTEP_INLINE [[gnu::always_inline]] inline
#endif

namespace lockstep::math {

// clang-format off
template <typename T> LOCKSTEP_INLINE T copy(T x) { return x; }
template <typename T> LOCKSTEP_INLINE T neg(T x) { return -x; }
template <typename T> LOCKSTEP_INLINE T abs(T x) { return ::fabs(x); }
template <typename T> LOCKSTEP_INLINE T exp(T x) { return ::exp(x); }
template <typename T> LOCKSTEP_INLINE T log(T x) { return ::log(x); }
template <typename T> LOCKSTEP_INLINE T log1p(T x) { return ::log1p(x); }
template <typename T> LOCKSTEP_INLINE T sqrt(T x) { return ::sqrt(x); }
template <typename T> LOCKSTEP_INLINE T tanh(T x) { return ::tanh(x); }
template <typename T> LOCKSTEP_INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }
// Keeps NaN, as max and min do, so that a fault reaches the loss.
template <typename T> LOCKSTEP_INLINE T relu(T x) { return x < 0 ? 0 : x; }
template <typename T> LOCKSTEP_INLINE T softplus(T x) { return relu(x) + log1p(exp(-abs(x))); }
template <typename T> LOCKSTEP_INLINE T floor(T x) { return ::floor(x); }
template <typename T> LOCKSTEP_INLINE T cos(T x) { return ::cos(x); }
template <typename T> LOCKSTEP_INLINE T erf(T x) { return ::erf(x); }
template <typename T> LOCKSTEP_INLINE T is_finite(T x) { return x * 0 == 0 ? 1 : 0; }
template <typename T> LOCKSTEP_INLINE T add(T a, T b) { return a + b; }
template <typename T> LOCKSTEP_INLINE T sub(T a, T b) { return a - b; }
template <typename T> LOCKSTEP_INLINE T mul(T a, T b) { return a * b; }
template <typename T> LOCKSTEP_INLINE T div(T a, T b) { return a / b; }
template <typename T> LOCKSTEP_INLINE T pow(T a, T b) { return ::pow(a, b); }
// NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself
template <typename T> LOCKSTEP_INLINE T max(T a, T b) { return a > b || a != a ? a : b; }
template <typename T> LOCKSTEP_INLINE T min(T a, T b) { return a < b || a != a ? a : b; }
// NOLINTEND(misc-redundant-expression)
template <typename T> LOCKSTEP_INLINE T less(T a, T b) { return a < b ? 1 : 0; }
template <typename T> LOCKSTEP_INLINE T equal(T a, T b) { return a == b ? 1 : 0; }
template <typename T> LOCKSTEP_INLINE T select(T condition, T a, T b) { return condition != 0 ? a : b; }

// Integers wrap around, and no operand traps.
#ifdef __CUDACC__
using Integer = long long;
#else
using Integer = long;
#endif
using Bits = unsigned long long;
template <> LOCKSTEP_INLINE Integer neg(Integer x) { return static_cast<Integer>(-static_cast<Bits>(x)); }
template <> LOCKSTEP_INLINE Integer abs(Integer x) { return x < 0 ? neg(x) : x; }
template <> LOCKSTEP_INLINE Integer add(Integer a, Integer b) { return static_cast<Integer>(static_cast<Bits>(a) + b); }
template <> LOCKSTEP_INLINE Integer sub(Integer a, Integer b) { return static_cast<Integer>(static_cast<Bits>(a) - b); }
template <> LOCKSTEP_INLINE Integer mul(Integer a, Integer b) { return static_cast<Integer>(static_cast<Bits>(a) * b); }
template <> LOCKSTEP_INLINE Integer div(Integer a, Integer b) { return b == 0 ? 0 : (b == -1 ? neg(a) : a / b); }
// clang-format on

// SplitMix64's finaliser.
LOCKSTEP_INLINE unsigned long long mix(unsigned long long x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

// In (0, 1), never at either end.
LOCKSTEP_INLINE float uniform(unsigned long long seed, long long step, long long index) {
  const unsigned long long bits = mix(mix(mix(seed) + step) + index * 0x9E3779B97F4A7C15ULL);
  return (static_cast<float>(bits >> 41) + 0.5F) / (1 << 23);
}

struct BFloat16 {
  BFloat16() = default;

  // Rounds to nearest, ties to even.
  LOCKSTEP_INLINE explicit BFloat16(float x) {
#ifdef __CUDACC__
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const auto wide = __builtin_bit_cast(unsigned, x);
    bits = x != x ? 0x7FFF : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
#endif
  }

  LOCKSTEP_INLINE operator float() const {
#ifdef __CUDACC__
    return __uint_as_float(static_cast<unsigned>(bits) << 16);
#else
    return __builtin_bit_cast(float, static_cast<unsigned>(bits) << 16);
#endif
  }

  unsigned short bits;
};

struct Float16 {
  Float16() = default;

  // Rounds to nearest, ties to even. What is too large becomes infinite.
  LOCKSTEP_INLINE explicit Float16(float x) {
#ifdef __CUDACC__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    bits = __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
#endif
  }

  LOCKSTEP_INLINE operator float() const {
#ifdef __CUDACC__
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
#else
    return static_cast<float>(__builtin_bit_cast(_Float16, bits));
#endif
  }

  unsigned short bits;
};

}  // namespace lockstep::math

#endif  // LOCKSTEP_DEVICES_MATH_SCALAR_H_
