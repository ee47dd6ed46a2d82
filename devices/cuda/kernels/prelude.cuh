// Generated kernels begin with devices/math/scalar.h and then this file.

namespace m = lockstep::math;
using bf16 = m::BFloat16;
using f16 = m::Float16;
using f32 = float;
using f64 = double;
using i64 = long long;
using u8 = unsigned char;
using u32 = unsigned;
using u64 = unsigned long long;

constexpr u64 kEmptyEntry = ~0ULL;

LOCKSTEP_INLINE void start_next_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <typename Element, int kCount>
struct alignas(sizeof(Element) * kCount < 16 ? sizeof(Element) * kCount : 16) Packet {
  Element values[kCount];
};

// Moves kCount neighbours at once, so the address must be aligned for that.
template <typename T, int kCount, typename Element>
LOCKSTEP_INLINE void load(T (&to)[kCount], const Element* from) {
  const auto packet = *reinterpret_cast<const Packet<Element, kCount>*>(from);
#pragma unroll
  for (int v = 0; v < kCount; ++v) to[v] = static_cast<T>(packet.values[v]);
}

template <typename T, int kCount, typename Element>
LOCKSTEP_INLINE void store(Element* to, const T (&from)[kCount]) {
  Packet<Element, kCount> packet;
#pragma unroll
  for (int v = 0; v < kCount; ++v) packet.values[v] = static_cast<Element>(from[v]);
  *reinterpret_cast<Packet<Element, kCount>*>(to) = packet;
}

template <typename T, int kCount, typename Value>
LOCKSTEP_INLINE void fill(T (&to)[kCount], Value value) {
#pragma unroll
  for (int v = 0; v < kCount; ++v) to[v] = static_cast<T>(value);
}

template <typename T, int kCount, typename Element>
LOCKSTEP_INLINE void add_from(T (&total)[kCount], const Element* from, f32 weight = 1) {
  T values[kCount];
  load(values, from);
#pragma unroll
  for (int v = 0; v < kCount; ++v) total[v] += weight * values[v];
}

// Adds the rows address(begin) to address(end - 1) in order, with kBatch loads in flight. A short
// batch reads its last row again, since a branch would make each load wait for the one before.
template <int kBatch, typename T, int kCount, typename Address>
LOCKSTEP_INLINE void add_rows(T (&total)[kCount], u32 begin, u32 end, const Address& address) {
#pragma unroll 1
  for (; begin < end; begin += kBatch) {
    T values[kBatch][kCount];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) load(values[i], address(min(begin + i, end - 1)));
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const T weight = begin + i < end ? 1 : 0;
#pragma unroll
      for (int v = 0; v < kCount; ++v) total[v] += weight * values[i][v];
    }
  }
}

// The warp's lanes that share a reduction with this one.
template <int kLanes>
LOCKSTEP_INLINE u32 lane_mask() {
  return (0xFFFFFFFFU >> (32 - kLanes)) << (threadIdx.x % 32 / kLanes * kLanes);
}
