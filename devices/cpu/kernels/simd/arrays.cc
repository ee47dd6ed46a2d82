// Elementwise loops, which the compiler vectorises.
#include "devices/cpu/kernels/simd/functions.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {
namespace {

template <ScalarOp Op, typename T>
LOCKSTEP_INLINE T apply(T a, [[maybe_unused]] T b, [[maybe_unused]] T c) {
  if constexpr (sizeof(T) == sizeof(float)) {
    if constexpr (Op == ScalarOp::kExp) return exponential(a);
    if constexpr (Op == ScalarOp::kSigmoid) return 1 / (1 + exponential(-a));
    if constexpr (Op == ScalarOp::kTanh) return hyperbolic_tangent(a);
    if constexpr (Op == ScalarOp::kLog) return logarithm(a);
  }
#define LOCKSTEP_OPERANDS_1 a
#define LOCKSTEP_OPERANDS_2 a, b
#define LOCKSTEP_OPERANDS_3 a, b, c
#define LOCKSTEP_APPLY(enumerator, function, operands) \
  if constexpr (Op == ScalarOp::enumerator) return math::function(LOCKSTEP_OPERANDS_##operands);
  LOCKSTEP_SCALAR_OPS(LOCKSTEP_APPLY)
}

template <ScalarOp Op, int Operands, int Uniform, typename T>
void map_loop(T* out, const T* a, const T* b, const T* c, int64_t count) {
  const T first_a = a[0];
  const T first_b = Operands > 1 ? b[0] : 0;
  const T first_c = Operands > 2 ? c[0] : 0;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    out[i] = apply<Op>((Uniform & 1) != 0 ? first_a : a[i],
                       Operands < 2 || (Uniform & 2) != 0 ? first_b : b[i],
                       Operands < 3 || (Uniform & 4) != 0 ? first_c : c[i]);
  }
}

void cosine_loop(float* out, const float* a, const float* /*b*/, const float* /*c*/,
                 int64_t count) {
  int large = 0;
  for (int64_t i = 0; i < count; ++i) large |= math::abs(a[i]) <= kLargestAngle ? 0 : 1;
  if (large != 0) {
    for (int64_t i = 0; i < count; ++i) {
      out[i] = math::abs(a[i]) <= kLargestAngle ? cosine(a[i]) : math::cos(a[i]);
    }
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = cosine(a[i]);
}

template <ScalarOp Op, int Operands, typename T, int Uniform = (1 << Operands) - 1>
MapLoop<T> variant_of(int uniform) {
  if constexpr (Uniform > 0) {
    if (uniform != Uniform) return variant_of<Op, Operands, T, Uniform - 1>(uniform);
  }
  return map_loop<Op, Operands, Uniform, T>;
}

template <typename T>
MapLoop<T> map(ScalarOp op, int uniform) {
  if constexpr (sizeof(T) == sizeof(float)) {
    if (op == ScalarOp::kCos && uniform == 0) return cosine_loop;
  }
#define LOCKSTEP_CASE(enumerator, function, operands) \
  case ScalarOp::enumerator: return variant_of<ScalarOp::enumerator, operands, T>(uniform);
  switch (op) { LOCKSTEP_SCALAR_OPS(LOCKSTEP_CASE) }
  return nullptr;
}

void random(float* to, uint64_t seed, int64_t counter, int64_t first, int64_t step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = math::uniform(seed, counter, first + i * step);
}

}  // namespace

extern const ArrayLoops kArrayLoops{map<float>, map<double>, random};

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
