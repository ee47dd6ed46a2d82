// What attention and the softmax over candidates are made of. What comes before it defines the
// constants and `Element`.
//
// A block owns kOwn vectors, 16 for each warp, and sweeps over other vectors in tiles of kOther. A
// warp multiplies its vectors by a tile, turns the scores into weights in its registers, and adds
// up the tile's vectors by those weights. Every sum has one owner, so there are no atomics. The
// matmuls follow, from sweep_by_groups.cuh if kByGroups, and else from sweep_by_warps.cuh.
constexpr u32 kThreads = 32 * kWarps, kOwn = 16 * kWarps;
constexpr bool kNarrow = sizeof(Element) == 2;
constexpr u32 kPacket = 16 / sizeof(Element);

// Rows in shared memory are spread over the banks. For warps they are a packet further apart. For
// groups, each 64 columns of a tile are a slab of swizzled lines.
constexpr u32 kPitch = kPadded + (kByGroups ? 0 : kPacket);
constexpr u32 kSlab = 64;
template <u32 kVectors>
LOCKSTEP_INLINE u32 place_in_tile(u32 row, u32 column) {
  if constexpr (!kByGroups) return row * kPitch + column;
  return (column / kSlab * kVectors + row) * kSlab + (column % kSlab ^ row % 8 * kPacket);
}

// The first of the own rows that multiply together with this thread's. The shuffle tells the
// compiler that a warp's threads agree on it.
constexpr u32 kRowsTogether = kByGroups ? 64 : 16;
LOCKSTEP_INLINE u32 first_row_together() {
  if constexpr (kOwn == kRowsTogether) return 0;
  return __shfl_sync(~0U, threadIdx.x / (2 * kRowsTogether), 0) * kRowsTogether;
}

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

LOCKSTEP_INLINE u32 shared_address(const void* at) { return (u32)__cvta_generic_to_shared(at); }

class SharedMemory {
 public:
  template <typename T>
  LOCKSTEP_INLINE T* take(u32 count) {
    extern __shared__ __align__(16) u8 shared_bytes[];
    T* taken = reinterpret_cast<T*>(shared_bytes + used_);
    used_ += count * sizeof(T);
    return taken;
  }

  // The swizzle repeats every 1,024 bytes.
  LOCKSTEP_INLINE Element* take_vectors(u32 count) {
    if (kByGroups) used_ += -shared_address(take<u8>(0)) & 1023;
    return take<Element>(count * kPitch);
  }

 private:
  u32 used_ = 0;
};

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
                       shared_address(to + place_in_tile<kRows>(row, column))),
                   "l"(from + (inside ? row * stride + column : 0)), "r"(inside ? 16 : 0)
                   : "memory");
    }
  } else {
    for (u32 at = threadIdx.x; at < kRows * kPadded; at += kThreads) {
      const u32 row = at / kPadded, column = at % kPadded;
      to[place_in_tile<kRows>(row, column)] =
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
    if constexpr (kByGroups) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (at + kOther < end) fetch(at + kOther, buffer ^ 1);
    work(at, buffer);
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

using Scores = f32[kOther / 8][4];

template <typename Visit>
LOCKSTEP_INLINE void for_each_element(const Visit& visit) {
#pragma unroll
  for (u32 j = 0; j < kOther / 8; ++j) {
#pragma unroll
    for (u32 e = 0; e < 4; ++e) visit(j, e);
  }
}

LOCKSTEP_INLINE u32 two_bf16(f32 low, f32 high) {
  u32 both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

// Fragments j and j + 1, as the left side of a matmul.
LOCKSTEP_INLINE void pack_weights(u32 (&to)[4], const Scores& weights, u32 j) {
#pragma unroll
  for (u32 i = 0; i < 4; ++i)
    to[i] = two_bf16(weights[j + i / 2][i % 2 * 2], weights[j + i / 2][i % 2 * 2 + 1]);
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
