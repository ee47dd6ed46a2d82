#include "devices/cpu/kernels/vector_ops.h"

#include "devices/math/scalar.h"

// ThreadSanitizer is not yet running when the loader chooses among clones.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define LOCKSTEP_VECTOR_CLONES __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define LOCKSTEP_VECTOR_CLONES
#endif

namespace lockstep::cpu {
namespace {

template <typename T>
LOCKSTEP_INLINE void apply_to(ScalarOp op, T* out, const T* a, const T* b, const T* c,
                              int64_t count) {
#define LOCKSTEP_OPERANDS_1 a[i]
#define LOCKSTEP_OPERANDS_2 a[i], b[i]
#define LOCKSTEP_OPERANDS_3 a[i], b[i], c[i]
#define LOCKSTEP_CASE(enumerator, function, operands)                                          \
  case ScalarOp::enumerator:                                                                   \
    for (int64_t i = 0; i < count; ++i) out[i] = math::function(LOCKSTEP_OPERANDS_##operands); \
    return;
  switch (op) { LOCKSTEP_SCALAR_OPS(LOCKSTEP_CASE) }
}

}  // namespace

LOCKSTEP_VECTOR_CLONES void apply(ScalarOp op, float* out, const float* a, const float* b,
                                  const float* c, int64_t count) {
  apply_to(op, out, a, b, c, count);
}

void apply(ScalarOp op, double* out, const double* a, const double* b, const double* c,
           int64_t count) {
  apply_to(op, out, a, b, c, count);
}

LOCKSTEP_VECTOR_CLONES void finish_rows(float* matrix, int64_t rows, int64_t width,
                                        const float* bias, bool relu) {
  for (float* row = matrix; row < matrix + rows * width; row += width) {
    if (bias) apply_to<float>(ScalarOp::kAdd, row, row, bias, nullptr, width);
    if (relu) apply_to<float>(ScalarOp::kRelu, row, row, nullptr, nullptr, width);
  }
}

}  // namespace lockstep::cpu
