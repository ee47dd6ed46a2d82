// Table kernels are written once, for CPUs and GPUs, as phases of independent items. A `Phases`
// has:
//   each(count, body)           calls body(i) for every i below count
//   rows(count, width, body)    calls body(i, lane, lanes) for as many lanes as suit the width
//   transfers(&count, body)     the same, for a count on the device and rows in host memory
//   some(&count, lanes, body)   calls body(i, lane), for a count on the device
// Each kind of kernel has an overload of run(phases, op, call).
// A phase ends before the next begins. On a GPU its items race, so which entry, row, line or place
// a key gets varies between runs. No result depends on that.
#pragma once

#include <cstdint>
#include <span>

#include "core/first_value.h"
#include "core/kernel_spec.h"
#include "core/table_work.h"
#include "devices/math/scalar.h"

#ifdef __CUDACC__
#define LOCKSTEP_ITEM __device__
#else
#define LOCKSTEP_ITEM
#endif

namespace lockstep::tables {

// The operands of one launch.
struct Call {
  template <typename T>
  T* result() const {
    return reinterpret_cast<T*>(operands[TableKernel::kResult]);
  }
  template <typename T>
  T* input(int number) const {
    return reinterpret_cast<T*>(operands[TableKernel::kFirstInput + number]);
  }
  template <typename T>
  uint32_t results() const {
    return bytes(TableKernel::kResult) / sizeof(T);
  }
  template <typename T>
  uint32_t inputs(int number) const {
    return bytes(TableKernel::kFirstInput + number) / sizeof(T);
  }
  // Every kernel that has the header has it first.
  TableMemory* table() const { return input<TableMemory>(0); }
  const TableShape& shape() const { return work().shape; }
  const TableWork& work() const { return *std::get<TableKernel>(spec.body).work; }
  int64_t bytes(size_t operand) const {
    return spec.operands[operand].elements * size_of(spec.operands[operand].dtype);
  }

  const KernelSpec& spec;
  std::span<std::byte* const> operands;
  // workspace_bytes() of the device's memory. For ListKeys, it holds the bags.
  std::byte* workspace = nullptr;
};

// These give the old value. A CPU runs a phase on one thread.
// clang-format off
#ifdef __CUDACC__
template <typename T> LOCKSTEP_INLINE T fetch_add(T* to, T value) { return atomicAdd(to, value); }
LOCKSTEP_INLINE uint32_t fetch_max(uint32_t* to, uint32_t value) { return atomicMax(to, value); }
LOCKSTEP_INLINE uint32_t swap_if(uint32_t* at, uint32_t expected, uint32_t value) { return atomicCAS(at, expected, value); }
#else
template <typename T> LOCKSTEP_INLINE T fetch_add(T* to, T value) { *to += value; return *to - value; }
LOCKSTEP_INLINE uint32_t fetch_max(uint32_t* to, uint32_t value) { return fetch_add(to, value > *to ? value - *to : 0); }
LOCKSTEP_INLINE uint32_t swap_if(uint32_t* at, uint32_t expected, uint32_t value) { return fetch_add(at, *at == expected ? value - expected : 0); }
#endif
// clang-format on

// A CPU asks for the memory of the item this far ahead. A GPU runs other items while it waits.
#ifdef __CUDACC__
inline constexpr uint32_t kAhead = 0;
LOCKSTEP_INLINE void prefetch(const void* /*address*/) {}
#else
inline constexpr uint32_t kAhead = 12;
LOCKSTEP_INLINE void prefetch(const void* address) { __builtin_prefetch(address); }
#endif

// Marks a slot or a row that an item has claimed, and an entry whose row is not yet trained.
inline constexpr uint32_t kFlag = uint32_t{1} << 31;

LOCKSTEP_INLINE uint32_t owner_of(uint64_t key, const TableShape& shape) {
  return shape.shards == 1 ? 0 : (shape.grows ? math::mix(key) : key) % shape.shards;
}

// Where a key's probes start. Owners come from the low bits of another hash.
LOCKSTEP_INLINE uint32_t first_slot(uint64_t key, uint32_t part, uint32_t slots) {
  return (math::mix(key + (part + 1) * 0x9E3779B97F4A7C15ULL) >> 32) * slots >> 32;
}

LOCKSTEP_INLINE uint32_t next_slot(uint32_t slot, uint32_t slots) {
  return slot + 1 == slots ? 0 : slot + 1;
}

LOCKSTEP_INLINE uint64_t key_of(const KeyEntry& entry) {
  return uint64_t{entry.key_high} << 32 | entry.key_low;
}
LOCKSTEP_INLINE uint32_t part_of(const KeyEntry& entry) {
  return entry.state >> KeyEntry::kPartShift;
}
// Whether a KeyEntry's `state` is that of a key that has been counted, and has no trained row yet.
LOCKSTEP_INLINE bool waits(uint32_t state) {
  return (state & KeyEntry::kCountMask) != 0 && (state & KeyEntry::kTrained) == 0;
}

// The row's newest values.
LOCKSTEP_INLINE float* values_of(const TableMemory& table, int state, uint64_t row) {
  const TableState& stored = table.states[state];
  const uint32_t line = table.line_of_row ? table.line_of_row[row] : kNone;
  return line == kNone ? stored.rows + row * stored.width
                       : stored.cache + uint64_t{line} * stored.width;
}

struct alignas(16) Four {
  float a, b, c, d;
};

LOCKSTEP_INLINE void copy_row(float* to, const float* from, uint32_t width, uint32_t lane,
                              uint32_t lanes) {
  if (width % 4 != 0) {
    for (uint32_t i = lane; i < width; i += lanes) to[i] = from[i];
    return;
  }
  for (uint32_t i = lane; i < width / 4; i += lanes) {
    __builtin_memcpy(static_cast<Four*>(__builtin_assume_aligned(to, 16)) + i,
                     static_cast<const Four*>(__builtin_assume_aligned(from, 16)) + i,
                     sizeof(Four));
  }
}

// The same, into 16 bits.
template <typename Narrow>
LOCKSTEP_INLINE void copy_row(Narrow* to, const float* from, uint32_t width, uint32_t lane,
                              uint32_t lanes) {
  struct alignas(8) NarrowFour {
    Narrow a, b, c, d;
  };
  if (width % 4 != 0) {
    for (uint32_t i = lane; i < width; i += lanes) to[i] = Narrow(from[i]);
    return;
  }
  for (uint32_t i = lane; i < width / 4; i += lanes) {
    Four wide;
    __builtin_memcpy(&wide, static_cast<const Four*>(__builtin_assume_aligned(from, 16)) + i,
                     sizeof wide);
    const NarrowFour narrow{Narrow(wide.a), Narrow(wide.b), Narrow(wide.c), Narrow(wide.d)};
    __builtin_memcpy(static_cast<NarrowFour*>(__builtin_assume_aligned(to, 8)) + i, &narrow,
                     sizeof narrow);
  }
}

// The draws of compile_startup, in which `key` takes the step's place.
struct RowDraws {
  using Number = float;

  LOCKSTEP_INLINE float uniform(int n) const { return math::uniform(seed + n, key, index); }
  LOCKSTEP_INLINE static float constant(float x) { return x; }
  LOCKSTEP_INLINE static float abs(float x) { return math::abs(x); }
  LOCKSTEP_INLINE static float cos(float x) { return math::cos(x); }
  LOCKSTEP_INLINE static float log(float x) { return math::log(x); }
  LOCKSTEP_INLINE static float sqrt(float x) { return math::sqrt(x); }
  LOCKSTEP_INLINE static float select(bool holds, float a, float b) { return holds ? a : b; }

  uint64_t seed;
  int64_t key;
  int64_t index;
};

LOCKSTEP_INLINE float first_value(const TableState& state, uint64_t salt, uint64_t key,
                                  uint64_t index) {
  return draw_first_value(state.initializer, RowDraws{state.seed + salt, static_cast<int64_t>(key),
                                                      static_cast<int64_t>(index)});
}

}  // namespace lockstep::tables
