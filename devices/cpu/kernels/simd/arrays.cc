// Elementwise loops, which the compiler vectorises.
#include "devices/cpu/kernels/simd/functions.h"

#include "devices/cpu/kernels/simd/vector.h"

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

MapLoop<int64_t> integer_map(ScalarOp op, int uniform) {
  using enum ScalarOp;
  switch (op) {
    case kCopy: return variant_of<kCopy, 1, int64_t>(uniform);
    case kNeg: return variant_of<kNeg, 1, int64_t>(uniform);
    case kAbs: return variant_of<kAbs, 1, int64_t>(uniform);
    case kAdd: return variant_of<kAdd, 2, int64_t>(uniform);
    case kSub: return variant_of<kSub, 2, int64_t>(uniform);
    case kMul: return variant_of<kMul, 2, int64_t>(uniform);
    case kDiv: return variant_of<kDiv, 2, int64_t>(uniform);
    case kMax: return variant_of<kMax, 2, int64_t>(uniform);
    case kMin: return variant_of<kMin, 2, int64_t>(uniform);
    case kLess: return variant_of<kLess, 2, int64_t>(uniform);
    case kEqual: return variant_of<kEqual, 2, int64_t>(uniform);
    case kSelect: return variant_of<kSelect, 3, int64_t>(uniform);
    default: return nullptr;
  }
}

void mask(float* scores, const float* bias, const uint32_t* ids, uint32_t id, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float biased = scores[i] + bias[i];
    scores[i] = ids[i] == id ? -__builtin_inff() : biased;
  }
}

// Reductions keep as many partial results as the widest vector has lanes, on every processor.
constexpr int64_t kParts = 16;

float largest(const float* values, float start, int64_t count) {
  Vector parts[kParts / kLanes];
  for (Vector& part : parts) part = splat(start);
  int64_t at = 0;
  for (; at + kParts <= count; at += kParts) {
    LOCKSTEP_UNROLL
    for (int64_t v = 0; v < kParts / kLanes; ++v) {
      const Vector next = load(values + at + v * kLanes);
      parts[v] = next > parts[v] ? next : parts[v];
    }
  }
  for (int64_t i = 0; at > 0 && i < kParts; ++i) {
    start = parts[i / kLanes][i % kLanes] > start ? parts[i / kLanes][i % kLanes] : start;
  }
  for (; at < count; ++at) start = values[at] > start ? values[at] : start;
  return start;
}

float exponentials(float* values, float shift, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) values[i] = quick_exponential(values[i] - shift);
  Vector parts[kParts / kLanes] = {};
  int64_t at = 0;
  for (; at + kParts <= count; at += kParts) {
    LOCKSTEP_UNROLL
    for (int64_t v = 0; v < kParts / kLanes; ++v) parts[v] += load(values + at + v * kLanes);
  }
  float total = 0;
  for (int64_t i = 0; at > 0 && i < kParts; ++i) total += parts[i / kLanes][i % kLanes];
  for (; at < count; ++at) total += values[at];
  return total;
}

void random(float* to, uint64_t seed, int64_t counter, int64_t first, int64_t step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = math::uniform(seed, counter, first + i * step);
}

}  // namespace

extern const ArrayLoops kArrayLoops{map<float>, map<double>, integer_map, random,
                                    mask,       largest,     exponentials};

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
