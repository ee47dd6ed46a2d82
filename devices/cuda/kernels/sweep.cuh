// What attention and the softmax over candidates are made of. What comes before it defines the
// constants and `Element`.
//
// A block owns kOwn vectors, 16 for each warp, and sweeps over other vectors in tiles of kOther. A
// warp multiplies its vectors by a tile, turns the scores into weights in its registers, and adds
// up the tile's vectors by those weights. Every sum has one owner, so there are no atomics.
constexpr u32 kThreads = 32 * kWarps, kOwn = 16 * kWarps;
constexpr bool kNarrow = sizeof(Element) == 2;
constexpr u32 kPacket = 16 / sizeof(Element);

// Rows in shared memory are a packet further apart, which spreads them over the banks.
constexpr u32 kPitch = kPadded + kPacket;
constexpr f32 kLog2E = 1.4426950408889634F, kLn2 = 0.6931471805599453F;

// A thread holds element e of fragment j of a warp's 16 rows at this row and column.
LOCKSTEP_INLINE u32 own_row(u32 e) {
  return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + e / 2 * 8;
}
LOCKSTEP_INLINE u32 column_of(u32 j, u32 e) { return 8 * j + threadIdx.x % 4 * 2 + e % 2; }

LOCKSTEP_INLINE f32 power_of_two(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Over the four threads that share a row.
LOCKSTEP_INLINE f32 row_sum(f32 x) {
  x += __shfl_xor_sync(~0U, x, 1);
  return x + __shfl_xor_sync(~0U, x, 2);
}
LOCKSTEP_INLINE f32 row_max(f32 x) {
  x = fmaxf(x, __shfl_xor_sync(~0U, x, 1));
  return fmaxf(x, __shfl_xor_sync(~0U, x, 2));
}

class SharedMemory {
 public:
  template <typename T>
  LOCKSTEP_INLINE T* take(u32 count) {
    extern __shared__ __align__(16) u8 shared_bytes[];
    T* taken = reinterpret_cast<T*>(shared_bytes + used_);
    used_ += count * sizeof(T);
    return taken;
  }

 private:
  u32 used_ = 0;
};

LOCKSTEP_INLINE u32 shared_address(const void* at) { return (u32)__cvta_generic_to_shared(at); }

// Starts to copy `count` vectors, which are `stride` apart. The rest of the tile gets zeros.
template <u32 kRows>
LOCKSTEP_INLINE void fetch_tile(Element* to, const Element* from, u32 stride, u32 count) {
  if constexpr (kWidth % kPacket == 0) {
    constexpr u32 kAcross = kPadded / kPacket;
#pragma unroll
    for (u32 first = 0; first < kRows * kAcross; first += kThreads) {
      const u32 row = (first + threadIdx.x) / kAcross,
                column = (first + threadIdx.x) % kAcross * kPacket;
      if (kRows * kAcross % kThreads != 0 && row >= kRows) break;
      const bool inside = row < count && column < kWidth;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                       shared_address(to + row * kPitch + column)),
                   "l"(from + (inside ? row * stride + column : 0)), "r"(inside ? 16 : 0)
                   : "memory");
    }
  } else {
    for (u32 at = threadIdx.x; at < kRows * kPadded; at += kThreads) {
      const u32 row = at / kPadded, column = at % kPadded;
      to[row * kPitch + column] =
          row < count && column < kWidth ? from[row * stride + column] : Element(0.0F);
    }
  }
}

// The same for one 32-bit value of each vector of a tile.
template <typename T>
LOCKSTEP_INLINE void fetch_values(T* to, const T* from, u32 stride, u32 count) {
  if (threadIdx.x >= kOther) return;
  const bool inside = threadIdx.x < count;
  asm volatile(
      "cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to + threadIdx.x)),
      "l"(from + (inside ? threadIdx.x * stride : 0)), "r"(inside ? 4 : 0)
      : "memory");
}

// Calls work(first vector, buffer) for each tile, while fetch() fills the other of two buffers.
// Copies that were started before it are done by the first call.
template <typename Fetch, typename Work>
LOCKSTEP_INLINE void sweep(u32 begin, u32 end, const Fetch& fetch, const Work& work) {
  if (begin < end) fetch(begin, 0);
#pragma unroll 1
  for (u32 at = begin, buffer = 0; at < end; at += kOther, buffer ^= 1) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    if (at + kOther < end) fetch(at + kOther, buffer ^ 1);
    work(at, buffer);
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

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

LOCKSTEP_INLINE u32 two_bf16(f32 low, f32 high) {
  u32 both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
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

using Scores = f32[kOther / 8][4];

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
      const u32 a[4] = {two_bf16(weights[j][0], weights[j][1]),
                        two_bf16(weights[j][2], weights[j][3]),
                        two_bf16(weights[j + 1][0], weights[j + 1][1]),
                        two_bf16(weights[j + 1][2], weights[j + 1][3])};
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

// Stores the block's first `count` rows, up to column `end`, each times its factor.
template <u32 kFragments, typename Stored>
LOCKSTEP_INLINE void store_rows(Stored* to, u32 stride, u32 count, u32 end,
                                const f32 (&sums)[kFragments][4], f32 upper, f32 lower) {
#pragma unroll
  for (u32 e = 0; e < 4; e += 2) {
    if (own_row(e) >= count) continue;
#pragma unroll
    for (u32 n = 0; n < kFragments; ++n) {
      const f32 pair[2] = {sums[n][e] * (e == 0 ? upper : lower),
                           sums[n][e + 1] * (e == 0 ? upper : lower)};
      Stored* at = to + own_row(e) * stride + column_of(n, 0);
      if constexpr (kWidth % 2 == 0) {
        if (column_of(n, 0) < end) store(at, pair);
      } else {
        if (column_of(n, 0) < end) at[0] = Stored(pair[0]);
        if (column_of(n, 1) < end) at[1] = Stored(pair[1]);
      }
    }
  }
}

// A softmax whose scores, in units of log 2, come one tile at a time.
struct RunningSoftmax {
  // Turns the scores into weights, and shrinks the sums so far if there is a new largest score.
  template <u32 kFragments>
  LOCKSTEP_INLINE void add(Scores& scores, f32 (&sums)[kFragments][4]) {
#pragma unroll
    for (u32 half = 0; half < 2; ++half) {
      f32 now = largest[half];
#pragma unroll
      for (u32 j = 0; j < kOther / 8; ++j)
        now = fmaxf(now, fmaxf(scores[j][2 * half], scores[j][2 * half + 1]));
      now = row_max(now);
      const f32 shrink = power_of_two(largest[half] - now);
      largest[half] = now;
      total[half] *= shrink;
#pragma unroll
      for (u32 e = 2 * half; e < 2 * half + 2; ++e) {
#pragma unroll
        for (u32 n = 0; n < kFragments; ++n) sums[n][e] *= shrink;
#pragma unroll
        for (u32 j = 0; j < kOther / 8; ++j)
          total[half] += scores[j][e] = power_of_two(scores[j][e] - now);
      }
    }
  }

  // Gives the natural logarithm of a row's denominator, and leaves its total whole.
  LOCKSTEP_INLINE f32 finish(u32 half) {
    total[half] = row_sum(total[half]);
    return largest[half] * kLn2 + logf(total[half]);
  }

  // For a thread's two rows. The totals are of its own columns.
  f32 largest[2];
  f32 total[2];
};

LOCKSTEP_INLINE f32 minus_infinity() { return __uint_as_float(0xFF800000U); }
