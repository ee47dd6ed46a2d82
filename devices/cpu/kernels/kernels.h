#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <type_traits>

#include "core/kernel_spec.h"
#include "devices/cpu/kernels/simd.h"
#include "devices/cpu/streams/workers.h"
#include "devices/math/scalar.h"

namespace lockstep::cpu {

using Operands = std::span<std::byte* const>;

// A kernel's code and its working memory, so it runs once at a time.
using Routine = std::function<void(Operands)>;

// What a device computes with.
struct Processor {
  const Simd& simd;
  Workers& workers;
};

// `spec` and the processor's parts outlive the routine.
Routine prepare(const LoopsKernel& kernel, const KernelSpec& spec, Processor);
Routine prepare(const MatmulKernel& kernel, const KernelSpec& spec, Processor);
Routine prepare(const UpdateRowsKernel& kernel, const KernelSpec& spec, Processor);
Routine prepare(const RowEntriesKernel& kernel, const KernelSpec& spec, Processor);
Routine prepare(const SortEntriesKernel& kernel, const KernelSpec& spec, Processor);
Routine prepare(const TableKernel& kernel, const KernelSpec& spec, Processor);
Routine prepare(const IndexKernel& kernel, const KernelSpec& spec, Processor);
Routine prepare(const SegmentKernel& kernel, const KernelSpec& spec, Processor);
Routine prepare(const AttentionKernel& kernel, const KernelSpec& spec, Processor);
Routine prepare(const CandidateKernel& kernel, const KernelSpec& spec, Processor);
Routine prepare(const RankKernel& kernel, const KernelSpec& spec, Processor);

template <typename T>
T* as(std::byte* memory) {
  return reinterpret_cast<T*>(memory);
}

// Calls `visit` with the memory as a pointer to the dtype's elements.
template <typename Visit>
void with_elements(DType dtype, std::byte* memory, const Visit& visit) {
  switch (dtype) {
    case DType::kF32: return visit(as<float>(memory));
    case DType::kF64: return visit(as<double>(memory));
    case DType::kBF16: return visit(as<math::BFloat16>(memory));
    case DType::kF16: return visit(as<math::Float16>(memory));
    case DType::kI64: return visit(as<int64_t>(memory));
    case DType::kU32: return visit(as<uint32_t>(memory));
    case DType::kU8: return visit(as<uint8_t>(memory));
  }
}

// Half-precision types convert to and from float alone.
template <typename To, typename From>
LOCKSTEP_INLINE To convert(From value) {
  if constexpr (std::is_class_v<To> || std::is_class_v<From>) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

// Asks for a table's row from memory, well before it is needed.
inline void prefetch_row(const float* row, int64_t width) {
  constexpr int64_t kLine = 16;
  // A masked load waits for all the lines that its vector covers.
  for (int64_t i = 0; i < width + kLine; i += kLine) __builtin_prefetch(row + i, 0, 2);
}

// The live rows and the ids of a packed batch.
class BatchView {
 public:
  BatchView(const BatchAccess& access, Operands operands)
      : access_(access), data_(access.operand < 0 ? nullptr : operands[access.operand]) {}

  int64_t rows() const { return as<Votes>(data_)->rows; }
  int64_t count_at(int64_t offset) const { return *as<int64_t>(data_ + offset); }
  const uint32_t* words_at(int64_t offset) const { return as<uint32_t>(data_ + offset); }
  // Calls visit(id, weight, word) for each id of the bag. `word` is its place among the ragged
  // words, if it is one. Unless null, `replacements` is as RowEntriesKernel::ids.
  template <typename Visit>
  void for_each_id(int64_t row, const BagSource& bag, const uint32_t* replacements,
                   const Visit& visit) const {
    const BatchLayout& layout = access_.layout;
    if (!bag.ragged) {
      const uint32_t* ids = replacements ? replacements : as<uint32_t>(data_ + layout.ids);
      return visit(ids[row * access_.id_columns + bag.column], 1.0F, 0U);
    }
    const uint32_t* bounds =
        as<uint32_t>(data_ + layout.offsets) + row * access_.ragged_slots + bag.column;
    const uint32_t* words = as<uint32_t>(data_ + layout.ragged_ids);
    const uint32_t* ids =
        replacements ? replacements + layout.row_capacity * access_.id_columns : words;
    for (uint32_t at = bounds[0], end = bounds[1]; at < end; at += bag.words) {
      visit(ids[at], bag.weighted ? std::bit_cast<float>(words[at + bag.words - 1]) : 1.0F, at);
    }
  }

 private:
  const BatchAccess& access_;
  std::byte* data_;
};

}  // namespace lockstep::cpu
