// One tile of a matrix product, on the tensor cores of compute capability 9.0. What comes before
// this defines the shape, the tiling, the types In and Out, and `multiply`.
//
// Each group of four warps holds 64 rows of the tile. One more warp has the copy engine bring the
// operands into a ring of stages in shared memory, in swizzled lines of 128 bytes.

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
// A box of an operand that does not run along k is square.
constexpr u32 kBoxBytes = kDepth * 128;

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

LOCKSTEP_INLINE void finish_multiplying(Sums& sums) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (f32& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

LOCKSTEP_INLINE u8* stage_memory() {
  extern __shared__ u8 memory[];
  return memory + (-(u32)__cvta_generic_to_shared(memory) & 1023);
}

LOCKSTEP_INLINE void await_phase(u32 barrier, u32 phase) {
  asm volatile(
      "{.reg .pred p;\nAGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n@!p bra "
      "AGAIN;}" ::"r"(barrier),
      "r"(phase % 2)
      : "memory");
}

struct Ring {
  LOCKSTEP_INLINE Ring() : memory(__cvta_generic_to_shared(stage_memory())) {
    __shared__ u64 all_barriers[2 * kStages];
    barriers = __cvta_generic_to_shared(all_barriers);
  }

  LOCKSTEP_INLINE u32 stage(u32 step) const { return memory + step % kStages * kStageBytes; }
  LOCKSTEP_INLINE u32 filled(u32 step) const { return barriers + step % kStages * 16; }
  LOCKSTEP_INLINE u32 emptied(u32 step) const { return filled(step) + 8; }

  LOCKSTEP_INLINE void start() const {
    if (threadIdx.x < kStages) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(filled(threadIdx.x)));
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(emptied(threadIdx.x)),
                   "n"(kWarps));
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
  }

  // Each warp that multiplies calls it.
  LOCKSTEP_INLINE void release(u32 step) const {
    if (threadIdx.x % 32 != 0) return;
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(emptied(step)) : "memory");
  }

  u32 memory;
  u32 barriers;
};

template <bool kAlongK, u32 kExtent>
LOCKSTEP_INLINE void copy_operand(const TensorMap& map, u32 to, u32 first, u32 k, u32 barrier) {
#pragma unroll
  for (u32 box = 0; box < (kAlongK ? 1 : kExtent / kDepth); ++box, to += kBoxBytes) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
        "l"(&map), "r"(kAlongK ? k : first + box * kDepth), "r"(kAlongK ? first : k), "r"(barrier)
        : "memory");
  }
}

LOCKSTEP_INLINE void copy_operands(const TensorMap& a, const TensorMap& b, const Tile& tile,
                                   const Ring& ring) {
  for (u32 step = 0; step < tile.steps; ++step) {
    if (step >= kStages) await_phase(ring.emptied(step), step / kStages - 1);
    const u32 barrier = ring.filled(step);
    const u32 k = (tile.first_step + step) * kDepth;
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                 "n"(kStageBytes)
                 : "memory");
    copy_operand<kAAlongK, kTileM>(a, ring.stage(step), tile.m, k, barrier);
    copy_operand<kBAlongK, kTileN>(b, ring.stage(step) + kBOffset, tile.n, k, barrier);
  }
}

// Gives whether this thread is one that multiplies. The others have then done their part.
LOCKSTEP_INLINE bool start_copying(const TensorMap& a, const TensorMap& b, const Tile& tile,
                                   const Ring& ring) {
  if (threadIdx.x == kWarps * 32)
    asm volatile("prefetch.tensormap [%0];\nprefetch.tensormap [%1];" ::"l"(&a), "l"(&b));
  ring.start();
  await_earlier_launches();
  if (threadIdx.x == kWarps * 32) copy_operands(a, b, tile, ring);
  return threadIdx.x < kWarps * 32;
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
