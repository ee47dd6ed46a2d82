#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>

#include "core/kernel_spec.h"
#include "devices/cpu/kernels/simd.h"
#include "devices/cpu/workers.h"
#include "devices/math/scalar.h"

namespace lockstep::cpu {

using Operands = std::span<std::byte* const>;

// A kernel's code and its working memory, so it runs once at a time.
class Routine {
 public:
  virtual ~Routine() = default;
  virtual void run(Operands operands) = 0;
};

// What a device computes with.
struct Processor {
  const Simd& simd;
  Workers& workers;
};

// `spec` and the processor's parts outlive the routine.
std::unique_ptr<Routine> prepare(const LoopsKernel& kernel, const KernelSpec& spec,
                                 Processor processor);
std::unique_ptr<Routine> prepare(const MatmulKernel& kernel, const KernelSpec& spec,
                                 Processor processor);
std::unique_ptr<Routine> prepare(const UpdateRowsKernel& kernel, const KernelSpec& spec,
                                 Processor processor);
std::unique_ptr<Routine> prepare(const RowEntriesKernel& kernel, const KernelSpec& spec);
std::unique_ptr<Routine> prepare(const SortEntriesKernel& kernel, const KernelSpec& spec);

// For kernels that run on one thread, in portable code.
template <typename Body>
std::unique_ptr<Routine> prepare(const Body& kernel, const KernelSpec& spec, Processor /*unused*/) {
  return prepare(kernel, spec);
}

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
