// The innermost loops of the CPU's kernels. The files in simd/ are compiled once for each
// instruction set. All sets give the same bits, except that portable matmuls on x86-64 round
// between multiplying and adding.
#pragma once

#include <cstdint>
#include <vector>

#include "core/scalar_op.h"

namespace lockstep::cpu {

// Three sizes, or three strides in elements.
struct Box {
  int64_t outer = 1;
  int64_t middle = 1;
  int64_t inner = 1;
};

// out[i] = op(a[i], b[i], c[i]). Operands that the op lacks are not read; `out` may be one of them.
template <typename T>
using MapLoop = void (*)(T* out, const T* a, const T* b, const T* c, int64_t count);

// Floats that `gather` and `sum_rows` may write past the end of a packed array.
inline constexpr int64_t kPackedSlack = 16;

struct ArrayLoops {
  // Bit i of `uniform` says that operand i is one value, which stands for all.
  MapLoop<float> (*map)(ScalarOp op, int uniform);
  MapLoop<double> (*wide_map)(ScalarOp op, int uniform);
  MapLoop<int64_t> (*integer_map)(ScalarOp op, int uniform);
  // math::uniform of first, first + step, and so on.
  void (*random)(float* to, uint64_t seed, int64_t counter, int64_t first, int64_t step,
                 int64_t count);
  // Adds bias[i] to scores[i], or makes that -infinity if ids[i] is `id`.
  void (*mask)(float* scores, const float* bias, const uint32_t* ids, uint32_t id, int64_t count);
  // Of `start` and the values, leaving NaN out.
  float (*largest)(const float* values, float start, int64_t count);
  // Replaces each value by exp(value - shift), and gives their sum.
  float (*exponentials)(float* values, float shift, int64_t count);
};

// Between memory and packed arrays, which are row-major without gaps.
struct MoveLoops {
  void (*gather)(float* packed, const float* from, const Box& size, const Box& strides);
  void (*scatter)(float* to, const float* packed, const Box& size, const Box& strides);
  // Sums over the axes whose stride is 0, and adds to what is there if `adds`.
  void (*sum)(float* to, const float* packed, const Box& size, const Box& strides, bool adds);
  // Packed row i is the sum, in order, of the rows that the low halves of entries[bounds[i]] to
  // entries[bounds[i + 1] - 1] number, each times its weight unless `weights` is null.
  void (*sum_rows)(float* packed, const float* matrix, int64_t width, const uint64_t* entries,
                   const float* weights, const uint32_t* bounds, int64_t count);
  void (*gather_rows)(float* packed, const float* matrix, int64_t width, const uint32_t* rows,
                      int64_t count);
  void (*scatter_rows)(float* matrix, const float* packed, int64_t width, const uint32_t* rows,
                       int64_t count);
  // `from` has that many rows and columns. `copy` pads each row with zeros to whole vectors.
  void (*copy)(float* to, int64_t to_stride, const float* from, int64_t from_stride, int64_t rows,
               int64_t columns);
  void (*transpose)(float* to, int64_t to_stride, const float* from, int64_t from_stride,
                    int64_t rows, int64_t columns);
};

// Runs of floats that will be read soon.
struct Upcoming {
  const float* first = nullptr;
  int64_t runs = 0;
  int64_t length = 0;
  int64_t stride = 0;
};

// Part of a matmul's result. Each element is summed from its first term to its last, so how a
// matmul is cut into blocks changes no bit.
struct ProductBlock {
  // [depth, columns], with rows padded to whole vectors.
  const float* b = nullptr;
  float* result = nullptr;
  int64_t result_stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  // If not null, the sums of earlier terms, with rows as wide as b's. It may be `result`.
  const float* sums = nullptr;
  const float* bias = nullptr;
  bool relu = false;
  // The next block's part of b, which is fetched from memory meanwhile.
  Upcoming upcoming;
};

// A matrix whose element (row, k) is at row * row_stride + k * depth_stride.
struct Strided {
  const float* values;
  int64_t row_stride;
  int64_t depth_stride;
};

// The deepest block of a sparse matmul: a row's non-zeros are the bits of one word.
inline constexpr int64_t kSparseDepth = 64;

struct ProductLoops {
  int64_t lanes;
  // The registers hold so many rows of so many vectors, and no block is wider.
  int64_t dense_rows;
  int64_t dense_vectors;
  void (*dense)(const ProductBlock& block, const float* a, int64_t a_stride);

  // Skips the terms in which `a` is zero, which leaves every sum as it was.
  int64_t sparse_vectors;
  void (*sparse)(const ProductBlock& block, const Strided& a, const uint64_t* non_zeros);
  // Writes a word for each row. One of the strides is 1.
  void (*find_non_zeros)(uint64_t* non_zeros, const Strided& a, int64_t rows, int64_t depth);
};

struct Simd {
  const char* name;
  const ArrayLoops& arrays;
  const MoveLoops& moves;
  const ProductLoops& products;
};

// Those that this processor runs, the fastest first.
const std::vector<Simd>& instruction_sets();

}  // namespace lockstep::cpu
