#include "devices/cpu/kernels/packed_matrix.h"

#include <algorithm>

namespace lockstep::cpu {

void PackedMatrix::reserve(const Simd& simd, int64_t depth, int64_t columns) {
  loops_ = &simd.products;
  panel_ = loops_->dense_vectors * loops_->lanes;
  depth_ = depth;
  columns_ = columns;
  data_ = memory_.reserve<float>(depth * round_up(columns, panel_));
}

int64_t PackedMatrix::width_at(int64_t column) const { return std::min(panel_, columns_ - column); }

void PackedMatrix::pack(const Simd& simd, FloatRows matrix, int64_t depth, int64_t columns) {
  reserve(simd, depth, columns);
  // A matrix of no rows may have no address.
  if (depth == 0) return;
  for (int64_t at = 0; at < columns; at += panel_) {
    simd.moves.copy(data_ + at * depth, round_up(width_at(at), loops_->lanes), matrix.data + at,
                    matrix.stride, depth, width_at(at));
  }
}

void PackedMatrix::pack_transposed(const Simd& simd, FloatRows matrix, int64_t depth,
                                   int64_t columns) {
  reserve(simd, depth, columns);
  for (int64_t at = 0; at < columns; at += panel_) {
    simd.moves.transpose(data_ + at * depth, round_up(width_at(at), loops_->lanes), matrix[at],
                         matrix.stride, width_at(at), depth);
  }
}

void PackedMatrix::multiply(FloatRows a, int64_t rows, Span depth, Span columns,
                            FloatRows result) const {
  for (int64_t at = columns.first; at < columns.first + columns.count; at += panel_) {
    const float* panel = data_ + at * depth_ + depth.first * round_up(width_at(at), loops_->lanes);
    loops_->dense(
        {panel, result.data + at - columns.first, result.stride, rows, width_at(at), depth.count},
        a.data, a.stride);
  }
}

float* Floats::read(const Operand& operand, std::byte* memory, int64_t count) {
  float* to = target(operand, memory);
  if (operand.dtype == DType::kBF16) std::copy_n(as<math::BFloat16>(memory), count, to);
  if (operand.dtype == DType::kF16) std::copy_n(as<math::Float16>(memory), count, to);
  return to;
}

float* Floats::target(const Operand& operand, std::byte* memory) {
  if (operand.dtype == DType::kF32) return as<float>(memory);
  copy_.resize(operand.elements);
  return copy_.data();
}

void Floats::store(const Operand& operand, std::byte* memory, int64_t count) const {
  if (operand.dtype == DType::kF32) return;
  std::transform(copy_.begin(), copy_.begin() + count, as<math::BFloat16>(memory),
                 [](float value) { return math::BFloat16(value); });
}

}  // namespace lockstep::cpu
