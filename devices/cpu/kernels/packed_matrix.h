// Small matmuls on one thread, for kernels that fuse several.
#pragma once

#include <vector>

#include "devices/cpu/kernels/kernels.h"
#include "devices/cpu/kernels/workspace.h"

namespace lockstep::cpu {

// Rows of floats, `stride` apart.
struct FloatRows {
  float* operator[](int64_t row) const { return data + row * stride; }
  FloatRows from(int64_t row, int64_t column = 0) const { return {(*this)[row] + column, stride}; }

  float* data;
  int64_t stride;
};

// The right side of matmuls, [depth, columns], laid out for the registers. Any number of threads
// may multiply by one.
class PackedMatrix {
 public:
  struct Span {
    int64_t first;
    int64_t count;
  };

  void pack(const Simd& simd, FloatRows matrix, int64_t depth, int64_t columns);
  // `matrix` is [columns, depth].
  void pack_transposed(const Simd& simd, FloatRows matrix, int64_t depth, int64_t columns);

  // result = a[rows, depth.count] times that part of this matrix. The columns begin at a multiple
  // of kColumnUnit, and the result's rows have room for their count rounded up to one.
  void multiply(FloatRows a, int64_t rows, Span depth, Span columns, FloatRows result) const;

  static constexpr int64_t kColumnUnit = 64;

 private:
  void reserve(const Simd& simd, int64_t depth, int64_t columns);
  int64_t width_at(int64_t column) const;

  const ProductLoops* loops_ = nullptr;
  int64_t panel_ = 0;
  int64_t depth_ = 0;
  int64_t columns_ = 0;
  float* data_ = nullptr;
  Workspace memory_;
};

// A kernel's operand as floats: itself, or a copy of its first `count` elements.
class Floats {
 public:
  float* read(const Operand& operand, std::byte* memory, int64_t count);
  // Where to compute the operand, for `store` to finish.
  float* target(const Operand& operand, std::byte* memory);
  void store(const Operand& operand, std::byte* memory, int64_t count) const;

 private:
  std::vector<float> copy_;
};

}  // namespace lockstep::cpu
