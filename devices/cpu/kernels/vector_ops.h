// Loops over arrays, with code for AVX-512 and AVX2 that is chosen at run time. Every version gives
// the same bits.
#pragma once

#include <cstdint>

#include "core/scalar_op.h"

namespace lockstep::cpu {

// out[i] = op(a[i], b[i], c[i]). Operands that the op lacks are not read; `out` may be `a`.
void apply(ScalarOp op, float* out, const float* a, const float* b, const float* c, int64_t count);
void apply(ScalarOp op, double* out, const double* a, const double* b, const double* c,
           int64_t count);

// Adds `bias`, unless it is null, to each row, and then applies ReLU if asked.
void finish_rows(float* matrix, int64_t rows, int64_t width, const float* bias, bool relu);

}  // namespace lockstep::cpu
