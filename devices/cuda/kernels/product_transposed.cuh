// A TF32 product of a[k, m] and b[k, n], such as a weight gradient. The tensor cores take 32-bit
// operands only along k, so threads load blocks of 4 by 4 and store them transposed.
//
// Column 16e + 4t + j of every 32 goes to line 8j + 2t + e, which avoids bank conflicts, and leaves
// each thread with vectors of the result.

// A warp's unit is 32 columns of half a stage.
constexpr u32 kUnits = (kTileM + kTileN) / 16;
constexpr u32 kWarpUnits = (kUnits + kWarps - 1) / kWarps;

struct Unit {
  LOCKSTEP_INLINE void aim(u32 number, const f32* a, const f32* b, const Tile& tile) {
    const u32 line = number / 2 * 32;
    const u32 quad = threadIdx.x % 8;
    const u32 quad_of_k = number % 2 * 4 + threadIdx.x % 32 / 8;
    const u32 column = (line < kTileM ? tile.m + line : tile.n + line - kTileM) + 4 * quad;
    stride = line < kTileM ? kM : kN;
    k = number < kUnits && column < stride ? tile.first_step * kDepth + 4 * quad_of_k : kK;
    from = (line < kTileM ? a : b) + (u64)k * stride + column;
    const u32 in_eight = quad % 4 * 2 + quad / 4;
    to = (line + in_eight) * 128 + (quad_of_k ^ in_eight) * 16;
  }

  LOCKSTEP_INLINE void read_next(bool wanted) {
#pragma unroll
    for (u32 i = 0; i < 4; ++i) rows[i] = read_if(wanted && k + i < kK, from + i * stride);
    k += kDepth;
    from += kDepth * stride;
  }

  LOCKSTEP_INLINE void write(u8* stage) const {
#pragma unroll
    for (u32 j = 0; j < 4; ++j) {
      u32 rounded[4];
#pragma unroll
      for (u32 i = 0; i < 4; ++i) {
        asm("cvt.rn.tf32.f32 %0, %1;"
            : "=r"(rounded[i])
            : "f"(reinterpret_cast<const f32*>(&rows[i])[j]));
      }
      store(reinterpret_cast<u32*>(stage + to + j * 1024), rounded);
    }
  }

  const f32* from;
  u32 stride, k, to;
  uint4 rows[4];
};

LOCKSTEP_INLINE void store_tile(const Sums& sums, f32* result, const Tile& tile) {
  const u32 warp = threadIdx.x / 32;
  const u32 in_eight = threadIdx.x % 32 / 4;
  const u32 first_row =
      tile.m + warp / 2 * 32 + in_eight % 2 * 16 + in_eight / 2 * 4 + warp % 2 * 2;
#pragma unroll
  for (u32 i = 0; i < kTileN / 8; ++i) {
    const u32 row = first_row + i / 2 % 2;
    const u32 column = tile.n + i / 4 * 32 + i % 2 * 16 + threadIdx.x % 4 * 4;
    const u32 at = i / 4 * 16 + i % 4;
    const f32 values[4] = {sums[at], sums[at + 4], sums[at + 8], sums[at + 12]};
    if (row < kM && column < kN) store(result + (u64)row * kN + column, values);
  }
}

extern "C" __global__ void __launch_bounds__(kWarps * 32)
    product(const f32* a, const f32* b, f32* result) {
  static_assert(kStages == 3, "a stage is free two barriers after its product began");
  const Tile tile;
  const u32 warp = threadIdx.x / 32;
  Unit units[kWarpUnits];
#pragma unroll
  for (u32 i = 0; i < kWarpUnits; ++i) units[i].aim(warp + i * kWarps, a, b, tile);
  await_earlier_launches();
#pragma unroll
  for (Unit& unit : units) unit.read_next(true);
  Sums sums = {};
#pragma unroll 1
  for (u32 step = 0; step < tile.steps; ++step) {
    u8* stage = stage_memory() + step % kStages * kStageBytes;
#pragma unroll
    for (u32 i = 0; i < kWarpUnits; ++i) {
      if (warp + i * kWarps < kUnits) units[i].write(stage);
    }
    // The fence waits for loads too, so the next ones come after it.
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#pragma unroll
    for (Unit& unit : units) unit.read_next(step + 1 < tile.steps);
    __syncthreads();
    multiply_stage(sums, __cvta_generic_to_shared(stage));
  }
  finish_multiplying(sums);
  store_tile(sums, result + tile.split * (u64)kM * kN, tile);
}
