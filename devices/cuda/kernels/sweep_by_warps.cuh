// A sweep's matmuls, by each warp on its own. Any GPU and any precision can do these.

template <bool kTransposed>
LOCKSTEP_INLINE void load_matrices(u32 (&to)[4], const Element* from) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(from)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(from)));
  }
}

LOCKSTEP_INLINE void multiply_bf16(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A float as two TF32 values.
struct Halves {
  LOCKSTEP_INLINE Halves(f32 x) {
    u32 rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    high = __uint_as_float(rounded);
    low = x - high;
  }
  f32 high, low;
};

// Three TF32 matmuls are nearly as precise as one in FP32. Tensor cores cut their sums short, so
// the running sum is rounded outside them.
LOCKSTEP_INLINE void multiply_f32(f32 (&sums)[4], const Halves (&a)[4], Halves b0, Halves b1) {
  if constexpr (kTf32) {
    multiply_add(sums, a[0].high, a[1].high, a[2].high, a[3].high, b0.high, b1.high);
  } else {
    f32 part[4] = {};
    multiply_add(part, a[0].low, a[1].low, a[2].low, a[3].low, b0.high, b1.high);
    multiply_add(part, a[0].high, a[1].high, a[2].high, a[3].high, b0.low, b1.low);
    multiply_add(part, a[0].high, a[1].high, a[2].high, a[3].high, b0.high, b1.high);
#pragma unroll
    for (u32 e = 0; e < 4; ++e) sums[e] += part[e];
  }
}

// The dot products of the warp's own vectors with a tile's.
LOCKSTEP_INLINE void dot_products(Scores& scores, const Element* own, const Element* tile) {
  const u32 lane = threadIdx.x % 32;
  own += threadIdx.x / 32 * 16 * kPitch;
#pragma unroll
  for (u32 j = 0; j < kOther / 8; ++j) fill(scores[j], 0);
  if constexpr (kNarrow) {
#pragma unroll
    for (u32 k = 0; k < kPadded; k += 16) {
      u32 a[4], b[4];
      load_matrices<false>(a, own + lane % 16 * kPitch + k + lane / 16 * 8);
#pragma unroll
      for (u32 j = 0; j < kOther / 8; j += 2) {
        load_matrices<false>(
            b, tile + (8 * j + lane / 16 * 8 + lane % 8) * kPitch + k + lane / 8 % 2 * 8);
        multiply_bf16(scores[j], a, b[0], b[1]);
        multiply_bf16(scores[j + 1], a, b[2], b[3]);
      }
    }
  } else {
#pragma unroll 2
    for (u32 k = 0; k < kPadded; k += 8) {
      const u32 at = lane / 4 * kPitch + k + lane % 4;
      const Halves a[4] = {(f32)own[at], (f32)own[at + 8 * kPitch], (f32)own[at + 4],
                           (f32)own[at + 8 * kPitch + 4]};
#pragma unroll
      for (u32 j = 0; j < kOther / 8; ++j) {
        multiply_f32(scores[j], a, (f32)tile[at + 8 * j * kPitch],
                     (f32)tile[at + 8 * j * kPitch + 4]);
      }
    }
  }
}

// Adds the first columns of a tile's vectors, each times its weight.
template <u32 kFragments>
LOCKSTEP_INLINE void add_weighted(f32 (&sums)[kFragments][4], const Scores& weights,
                                  const Element* tile) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (kNarrow) {
#pragma unroll
    for (u32 j = 0; j < kOther / 8; j += 2) {
      u32 a[4];
      pack_weights(a, weights, j);
#pragma unroll
      for (u32 n = 0; n < kFragments; n += 2) {
        u32 b[4];
        load_matrices<true>(b, tile + (8 * j + lane % 16) * kPitch + 8 * n + lane / 16 * 8);
        multiply_bf16(sums[n], a, b[0], b[1]);
        multiply_bf16(sums[n + 1], a, b[2], b[3]);
      }
    }
  } else {
#pragma unroll
    for (u32 j = 0; j < kOther / 8; ++j) {
      // The order of the terms is free, so a thread multiplies the two weights that it holds.
      const Halves a[4] = {weights[j][0], weights[j][2], weights[j][1], weights[j][3]};
      const Element* first = tile + column_of(j, 0) * kPitch + lane / 4;
#pragma unroll
      for (u32 n = 0; n < kFragments; ++n)
        multiply_f32(sums[n], a, (f32)first[8 * n], (f32)first[kPitch + 8 * n]);
    }
  }
}

// These matmuls are over when they return.
template <typename... Results>
LOCKSTEP_INLINE void finish_products(Results&...) {}
