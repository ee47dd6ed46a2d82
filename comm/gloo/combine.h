#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/scalar_op.h"
#include "core/tensor_type.h"

namespace lockstep {

// to[i] = ((parts[0][i] op parts[1][i]) op parts[2][i]) ..., where `to` may be one of the parts.
// BF16 is accumulated in FP32 and rounded once; integers wrap.
void combine(std::span<const std::byte* const> parts, std::byte* to, int64_t count, DType dtype,
             Reduction reduction);

}  // namespace lockstep
