// A TF32 product of a[k, m] and b[k, n], such as a weight gradient. The tensor cores take 32-bit
// operands from shared memory only along k, so threads hold a in registers, and transpose b.
//
// The order of rows, columns and terms is free, and is chosen to avoid bank conflicts. Of every 8
// terms the even ones come first. Row 2g + h of a warp's 16 is its fragments' row g + 8h. Column
// 16e + 4t + j of every 32 becomes line 8j + 2t + e, which leaves threads with vectors of the
// result.

LOCKSTEP_INLINE u32 swizzled(u32 line, u32 quad) { return line * 128 + (quad ^ line % 8) * 16; }

// A warp takes half a box at a time, and each of its threads 4 by 4 elements.
LOCKSTEP_INLINE void transpose_b(const u8* __restrict__ boxes, u8* __restrict__ lines) {
  const u32 quad = threadIdx.x % 8;
#pragma unroll
  for (u32 first = 0; first < kTileN / 16; first += kWarps) {
    const u32 half_box = first + threadIdx.x / 32;
    if (first + kWarps > kTileN / 16 && half_box >= kTileN / 16) break;
    const u32 box = half_box / 2 * kBoxBytes;
    const u32 quad_of_k = half_box % 2 * 4 + threadIdx.x % 32 / 8;
    u32 block[4][4];
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      load(block[i],
           (const u32*)(boxes + box + swizzled(quad_of_k / 2 * 8 + 2 * i + quad_of_k % 2, quad)));
    }
#pragma unroll
    for (u32 j = 0; j < 4; ++j) {
      const u32 column[4] = {block[0][j], block[1][j], block[2][j], block[3][j]};
      store((u32*)(lines + box + swizzled(8 * j + quad % 4 * 2 + quad / 4, quad_of_k)), column);
    }
  }
}

LOCKSTEP_INLINE u32 first_own_row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 * 2; }

// For each of a stage's four instructions, two terms of the thread's two rows.
LOCKSTEP_INLINE void read_a(uint2 (&pairs)[8], const u8* boxes) {
  const u32 row = first_own_row();
#pragma unroll
  for (u32 i = 0; i < 8; ++i) {
    const u32 k = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
    pairs[i] =
        *(const uint2*)(boxes + row / 32 * kBoxBytes + swizzled(k, row % 32 / 4) + row % 4 * 4);
  }
}

LOCKSTEP_INLINE void store_tile(const Sums& sums, f32* result, const Tile& tile) {
#pragma unroll
  for (u32 i = 0; i < kTileN / 8; ++i) {
    const u32 row = tile.m + first_own_row() + i / 2 % 2;
    const u32 column = tile.n + i / 4 * 32 + i % 2 * 16 + threadIdx.x % 4 * 4;
    const u32 at = i / 4 * 16 + i % 4;
    const float4 values{sums[at], sums[at + 4], sums[at + 8], sums[at + 12]};
    if (row < kM && column < kN) __stwb((float4*)(result + (u64)row * kN + column), values);
  }
}

extern "C" __global__ void __launch_bounds__(kWarps * 32 + 32)
    product(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, f32* result) {
  const Ring ring;
  const Tile tile;
  if (!start_copying(a, b, tile, ring)) return;
  Sums sums = {};
#pragma unroll 1
  for (u32 step = 0; step < tile.steps; ++step) {
    const u8* stage = stage_memory() + step % kStages * kStageBytes;
    // Two transposed stages follow the ring. One is filled while the other is multiplied.
    const u32 lines = kStages * kStageBytes + step % 2 * kTileN * 128;
    await_phase(ring.filled(step), step / kStages);
    transpose_b(stage + kBOffset, stage_memory() + lines);
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    uint2 pairs[8];
    read_a(pairs, stage);
    asm volatile("fence.proxy.async.shared::cta;\nbar.sync 1, %0;" ::"n"(kWarps * 32) : "memory");
    ring.release(step);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (u32 quarter = 0; quarter < 4; ++quarter) {
      multiply(sums, pairs + 2 * quarter, describe<true>(ring.memory + lines, quarter));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }
  finish_multiplying(sums);
  store_tile(sums, result + tile.split * (u64)kM * kN, tile);
}
