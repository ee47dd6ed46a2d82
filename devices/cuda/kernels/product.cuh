// One tile of a matrix product, on the tensor cores of compute capability 9.0. What comes before
// this defines the shape, the tiling, the types In and Out, and `multiply`.
//
// Each group of four warps holds 64 rows of the tile. Operands pass through a ring of stages in
// shared memory, in lines of 128 bytes that are swizzled as the tensor cores expect.

struct alignas(64) TensorMap {
  u64 opaque[16];
};

constexpr u32 kTileM = 64 * kGroups;
constexpr u32 kWarps = 4 * kGroups;
constexpr u32 kDepth = 128 / sizeof(In);
constexpr u32 kTilesM = (kM + kTileM - 1) / kTileM;
constexpr u32 kTilesN = (kN + kTileN - 1) / kTileN;
constexpr u32 kAllSteps = (kK + kDepth - 1) / kDepth;
constexpr u32 kBOffset = kTileM * 128;
// A box of an operand that does not run along k: 64 lines.
constexpr u32 kBoxBytes = 8192;

using Sums = f32[kTileN / 2];

struct Tile {
  LOCKSTEP_INLINE Tile() {
    m = blockIdx.x / kTilesN % kTilesM * kTileM;
    n = blockIdx.x % kTilesN * kTileN;
    split = blockIdx.x / (kTilesM * kTilesN);
    first_step = split * kAllSteps / kSplits;
    steps = (split + 1) * kAllSteps / kSplits - first_step;
  }

  u32 m, n, split, first_step, steps;
};

// Until this returns, the launch before may still be running.
LOCKSTEP_INLINE void await_earlier_launches() {
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
}

template <bool kAlongK>
LOCKSTEP_INLINE u64 describe(u32 address, u32 quarter) {
  address += quarter * (kAlongK ? 32 : 2048);
  return (address & 0x3FFFF) >> 4 | (u64)(kAlongK ? 1 : kBoxBytes >> 4) << 16 | 64ULL << 32 |
         1ULL << 62;
}

// Starts on one stage, and waits for the stage before.
LOCKSTEP_INLINE void multiply_stage(Sums& sums, u32 stage) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (u32 quarter = 0; quarter < 4; ++quarter) {
    multiply(sums,
             describe < kAAlongK || kTransposes > (stage + threadIdx.x / 128 * kBoxBytes, quarter),
             describe < kBAlongK || kTransposes > (stage + kBOffset, quarter));
  }
  asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::: "memory");
}

LOCKSTEP_INLINE void finish_multiplying(Sums& sums) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (f32& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

LOCKSTEP_INLINE u8* stage_memory() {
  extern __shared__ u8 memory[];
  return memory + (-(u32)__cvta_generic_to_shared(memory) & 1023);
}

// Reads 16 bytes, or gives zeros. Being volatile, it stays after await_earlier_launches.
LOCKSTEP_INLINE uint4 read_if(bool wanted, const void* from) {
  uint4 bits{};
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];}"
      : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
      : "l"(from), "r"((u32)wanted));
  return bits;
}

// The second launch of a product whose sum is split.
LOCKSTEP_INLINE void add_splits(const f32* partials, f32* result) {
  await_earlier_launches();
  const u32 at = (blockIdx.x * blockDim.x + threadIdx.x) * 4;
  if (at >= kM * kN) return;
  f32 total[4] = {};
  constexpr u32 kBatch = kSplits < 16 ? kSplits : 16;
  for (u32 first = 0; first < kSplits; first += kBatch) {
    uint4 parts[kBatch];
#pragma unroll
    for (u32 i = 0; i < kBatch; ++i) {
      parts[i] = read_if(first + i < kSplits, partials + (first + i) * (u64)kM * kN + at);
    }
#pragma unroll
    for (const uint4& part : parts) add_from(total, reinterpret_cast<const f32*>(&part));
  }
  store(result + at, total);
}
