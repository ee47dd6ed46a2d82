// A product whose operands the tensor cores read as the copy engine leaves them.

// Starts on one stage, and waits for the stage before.
LOCKSTEP_INLINE void multiply_stage(Sums& sums, u32 stage) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (u32 quarter = 0; quarter < 4; ++quarter) {
    multiply(sums, describe<kAAlongK>(stage + threadIdx.x / 128 * 64 * 128, quarter),
             describe<kBAlongK>(stage + kBOffset, quarter));
  }
  asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// Results are handled as 32-bit words, of one or two elements.
constexpr u32 kInWord = 4 / sizeof(Out);
constexpr u32 kLowBits = kInWord == 1 ? 1 : 0x10001;

template <typename Element = Out>
LOCKSTEP_INLINE f32 element_of(u32 word, u32 i) {
  if constexpr (kInWord == 1) {
    return __uint_as_float(word);
  } else {
    Element element;
    element.bits = word >> 16 * i;
    return element;
  }
}

// Sets all bits of each element that is above 0.
LOCKSTEP_INLINE u32 positive_mask(u32 word) {
  u32 mask = __uint_as_float(word) > 0 ? ~0U : 0;
  if (kInWord == 2)
    asm("set.gt.u32." LOCKSTEP_PAIR " %0, %1, %2;" : "=r"(mask) : "r"(word), "r"(0));
  return mask;
}

LOCKSTEP_INLINE void store_pair(Out* to, f32 low, f32 high) {
  if constexpr (kInWord == 1) {
    *reinterpret_cast<float2*>(to) = {kRelu ? m::relu(low) : low, kRelu ? m::relu(high) : high};
  } else {
    asm("cvt.rn." LOCKSTEP_RELU LOCKSTEP_PAIR ".f32 %0, %1, %2;"
        : "=r"(*reinterpret_cast<u32*>(to))
        : "f"(high), "f"(low));
  }
}

// A warp's 16 rows leave through shared memory, 128 bytes of each at a time, so that whole lines
// are written. A lane then has one vector in each of four rows.
constexpr u32 kVector = 16 / sizeof(Out);
constexpr u32 kChunk = 8 * kVector;
constexpr u32 kChunks = (kTileN + kChunk - 1) / kChunk;

struct Spot {
  LOCKSTEP_INLINE Spot(const Tile& tile, u32 chunk, u32 i)
      : in_tile(chunk * kChunk + threadIdx.x % 8 * kVector),
        row(tile.m + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 8 + 4 * i),
        inside(row < kM && in_tile < kTileN && tile.n + in_tile < kN),
        index((u64)row * kN + tile.n + in_tile) {}

  u32 in_tile, row;
  bool inside;
  u64 index;
};

// One bit for each element that the lane will store. It is read while the ring first fills.
LOCKSTEP_INLINE void read_gate(u32 (&open)[kChunks], const Out* gate, u32 live, const Tile& tile) {
  uint4 values[kChunks][4];
#pragma unroll
  for (u32 at = 0; at < kChunks * 4; ++at) {
    const Spot spot(tile, at / 4, at % 4);
    values[at / 4][at % 4] = read_if(spot.inside && spot.row < live, gate + spot.index);
  }
#pragma unroll
  for (u32 chunk = 0; chunk < kChunks; ++chunk) {
    open[chunk] = 0;
#pragma unroll
    for (u32 word = 0; word < 16; ++word) {
      open[chunk] |= positive_mask(reinterpret_cast<const u32*>(values[chunk])[word]) & kLowBits
                                                                                            << word;
    }
    asm volatile("" : "+r"(open[chunk]));
  }
}

LOCKSTEP_INLINE void start_from_bias(Sums& sums, const Out* bias, const Tile& tile) {
#pragma unroll
  for (u32 i = 0; i < kTileN / 8; ++i) {
    f32 pair[2] = {};
    if (kBias) load(pair, bias + min(tile.n + 8 * i + threadIdx.x % 4 * 2, kN - 2));
#pragma unroll
    for (u32 j = 0; j < 4; ++j) sums[4 * i + j] = pair[j % 2];
  }
}

// Gives the sum of the warp's rows to `column_sums`, in shared memory.
LOCKSTEP_INLINE void store_chunk(const Sums& sums, u32 chunk, u32 open, Out* result,
                                 f32* column_sums, const Tile& tile) {
  __shared__ __align__(16) Out all_lines[kWarps][16][kChunk + 8];
  auto& lines = all_lines[threadIdx.x / 32];
  const u32 lane = threadIdx.x % 32;
#pragma unroll
  for (u32 i = 0; i < 2 * kVector; ++i) {
    const u32 at = chunk * kChunk / 2 + 2 * i;
    if (at >= kTileN / 2) break;
    store_pair(&lines[lane / 4 + i % 2 * 8][i / 2 * 8 + lane % 4 * 2], sums[at], sums[at + 1]);
  }
  __syncwarp();
  f32 totals[kVector] = {};
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    uint4 vector = *reinterpret_cast<const uint4*>(&lines[lane / 8 + 4 * i][lane % 8 * kVector]);
    u32* words = reinterpret_cast<u32*>(&vector);
#pragma unroll
    for (u32 w = 0; w < 4 && kGated; ++w) {
      words[w] &= (open >> (4 * i + w) & kLowBits) * (kInWord == 1 ? ~0U : 0xFFFF);
      for (u32 e = 0; e < kInWord; ++e) totals[w * kInWord + e] += element_of(words[w], e);
    }
    const Spot spot(tile, chunk, i);
    if (spot.inside) __stwb(reinterpret_cast<uint4*>(result + spot.index), vector);
  }
  __syncwarp();
  if (!kSumsColumns) return;
#pragma unroll
  for (f32& total : totals) {
    total += __shfl_xor_sync(~0U, total, 8);
    total += __shfl_xor_sync(~0U, total, 16);
  }
  if (lane < 8) store(column_sums + chunk * kChunk + lane * kVector, totals);
}

LOCKSTEP_INLINE void store_tile(const Sums& sums, const u32 (&open)[kChunks], Out* result,
                                f32* column_sums, const Tile& tile) {
  __shared__ __align__(16) f32 of_warp[kWarps][kSumsColumns ? kChunks * kChunk : 4];
#pragma unroll
  for (u32 chunk = 0; chunk < kChunks; ++chunk) {
    store_chunk(sums, chunk, open[chunk], result, of_warp[threadIdx.x / 32], tile);
  }
  if constexpr (kSumsColumns) {
    const u32 group = threadIdx.x / 128;
    asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory");
    const auto* parts = of_warp + 4 * group;
    if (tile.m + 64 * group >= kM) return;
    for (u32 i = threadIdx.x % 128; i < kTileN && tile.n + i < kN; i += 128) {
      column_sums[(u64)(tile.m / 64 + group) * kN + tile.n + i] =
          parts[0][i] + parts[1][i] + parts[2][i] + parts[3][i];
    }
  }
}

// `extra` is the bias or the gate.
extern "C" __global__ void __launch_bounds__(kWarps * 32 + 32)
    product(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Out* result,
            const Out* extra, const i64* live, f32* column_sums) {
  const Ring ring;
  const Tile tile;
  if (!start_copying(a, b, tile, ring)) return;
  u32 open[kChunks] = {};
  if (kGated) read_gate(open, extra, *live, tile);
  Sums sums;
  start_from_bias(sums, extra, tile);
#pragma unroll 1
  for (u32 step = 0; step < tile.steps; ++step) {
    await_phase(ring.filled(step), step / kStages);
    multiply_stage(sums, ring.stage(step));
    if (step > 0) ring.release(step - 1);
  }
  finish_multiplying(sums);
  store_tile(sums, open, result + tile.split * (u64)kM * kN, column_sums, tile);
}
