#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/kernel_spec.h"
#include "devices/math/scalar.h"

namespace lockstep::cpu {

using Operands = std::span<std::byte* const>;

// A kernel's code and its working memory, so it runs once at a time.
class Routine {
 public:
  virtual ~Routine() = default;
  virtual void run(Operands operands) = 0;
};

// `spec` outlives the routine.
std::unique_ptr<Routine> prepare(const LoopsKernel& kernel, const KernelSpec& spec);
std::unique_ptr<Routine> prepare(const MatmulKernel& kernel, const KernelSpec& spec);
std::unique_ptr<Routine> prepare(const RowEntriesKernel& kernel, const KernelSpec& spec);
std::unique_ptr<Routine> prepare(const SortEntriesKernel& kernel, const KernelSpec& spec);
std::unique_ptr<Routine> prepare(const UpdateRowsKernel& kernel, const KernelSpec& spec);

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
    case DType::kI64: return visit(as<int64_t>(memory));
    case DType::kU32: return visit(as<uint32_t>(memory));
    case DType::kU8: return visit(as<uint8_t>(memory));
  }
}

// The live rows and the ids of a packed batch.
class BatchView {
 public:
  BatchView(const BatchAccess& access, Operands operands)
      : access_(access), data_(access.operand < 0 ? nullptr : operands[access.operand]) {}

  int64_t rows() const { return as<Votes>(data_)->rows; }
  const uint32_t* ragged_ids() const { return as<uint32_t>(data_ + access_.layout.ragged_ids); }

  std::span<const uint32_t> ids(int64_t row, const BagSource& bag) const {
    if (!bag.ragged) {
      return {as<uint32_t>(data_ + access_.layout.ids) + row * access_.id_columns + bag.column, 1};
    }
    const uint32_t* bounds =
        as<uint32_t>(data_ + access_.layout.offsets) + row * access_.ragged_slots + bag.column;
    return {ragged_ids() + bounds[0], ragged_ids() + bounds[1]};
  }

 private:
  const BatchAccess& access_;
  std::byte* data_;
};

}  // namespace lockstep::cpu
