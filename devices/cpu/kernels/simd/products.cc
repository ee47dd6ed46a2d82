// Blocks of a matrix product, with their sums in registers.
#include "devices/cpu/kernels/simd/vector.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {
namespace {

// AVX-512 has 32 registers, and the others 16.
constexpr int kDenseRows = 6;
constexpr int kDenseVectors = kLanes == 16 ? 4 : 2;

// One row of a block's result.
template <int Vectors>
struct Sums {
  static constexpr int64_t kLast = int64_t{Vectors - 1} * kLanes;

  LOCKSTEP_INLINE void start(const ProductBlock& block, int64_t row) {
    LOCKSTEP_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      at[v] = block.continues ? read(block, block.result + row * block.result_stride, v) : Vector{};
    }
  }

  LOCKSTEP_INLINE void finish(const ProductBlock& block, int64_t row) const {
    float* to = block.result + row * block.result_stride;
    LOCKSTEP_UNROLL
    for (int64_t v = 0; v < Vectors; ++v) {
      Vector value = at[v];
      if (block.bias != nullptr) value += read(block, block.bias, v);
      if (block.relu) value = value < 0 ? Vector{} : value;
      if (v < Vectors - 1) {
        store(to + v * kLanes, value);
      } else {
        Lanes(block.columns - kLast).store(to + kLast, value);
      }
    }
  }

  LOCKSTEP_INLINE static Vector read(const ProductBlock& block, const float* row, int64_t v) {
    return v < Vectors - 1 ? load(row + v * kLanes)
                           : Lanes(block.columns - kLast).load(row + kLast);
  }

  Vector at[Vectors];
};

template <int Vectors>
void dense_block(const ProductBlock& whole, const float* a, int64_t a_stride) {
  if constexpr (Vectors > 1) {
    if (whole.columns <= Sums<Vectors>::kLast) return dense_block<Vectors - 1>(whole, a, a_stride);
  }
  // A copy, which stores cannot alias.
  const ProductBlock block = whole;
  for (int64_t first = 0; first < block.rows; first += kDenseRows) {
    Sums<Vectors> sums[kDenseRows];
    const float* rows[kDenseRows];
    // Past the end, the last row is computed again.
    LOCKSTEP_UNROLL
    for (int i = 0; i < kDenseRows; ++i) {
      const int64_t row = least(first + i, block.rows - 1);
      rows[i] = a + row * a_stride;
      sums[i].start(block, row);
    }
    const float* b = block.b;
    for (int64_t k = 0; k < block.depth; ++k, b += int64_t{Vectors} * kLanes) {
      Vector right[Vectors];
      LOCKSTEP_UNROLL
      for (int64_t v = 0; v < Vectors; ++v) right[v] = load(b + v * kLanes);
      LOCKSTEP_UNROLL
      for (int i = 0; i < kDenseRows; ++i) {
        const Vector left = splat(rows[i][k]);
        LOCKSTEP_UNROLL
        for (int v = 0; v < Vectors; ++v)
          sums[i].at[v] = multiply_add(left, right[v], sums[i].at[v]);
      }
    }
    LOCKSTEP_UNROLL
    for (int i = 0; i < kDenseRows; ++i) {
      if (first + i < block.rows) sums[i].finish(block, first + i);
    }
  }
}

}  // namespace

extern const ProductLoops kProductLoops{kLanes, kDenseRows, kDenseVectors,
                                        dense_block<kDenseVectors>};

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
