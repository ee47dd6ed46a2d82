// A sweep's 16-bit matmuls on compute capability 9.0, by the block's group of four warps. They run
// in the background until finish_products().
static_assert(kNarrow && kOther == kSlab && kPadded % kSlab == 0 && kWarps == 4);

// Every instruction adds to 64 columns, which are 8 fragments.
#define LOCKSTEP_MULTIPLY                                                                      \
  "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, " \
  "%9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, "  \
  "%27, %28, %29, %30, %31}, "
#define LOCKSTEP_FRAGMENT(f) "+f"((f)[0]), "+f"((f)[1]), "+f"((f)[2]), "+f"((f)[3])
#define LOCKSTEP_FRAGMENTS(f)                                                          \
  LOCKSTEP_FRAGMENT((f)[0]), LOCKSTEP_FRAGMENT((f)[1]), LOCKSTEP_FRAGMENT((f)[2]),     \
      LOCKSTEP_FRAGMENT((f)[3]), LOCKSTEP_FRAGMENT((f)[4]), LOCKSTEP_FRAGMENT((f)[5]), \
      LOCKSTEP_FRAGMENT((f)[6]), LOCKSTEP_FRAGMENT((f)[7])

// Tells the tensor cores of swizzled lines of 128 bytes. Adding 1 moves it by a packet.
LOCKSTEP_INLINE u64 describe(const Element* first) {
  return (shared_address(first) & 0x3FFFF) >> 4 | 1ULL << 16 | 64ULL << 32 | 1ULL << 62;
}

// Keeps the compiler from moving work on these registers past what follows or precedes.
template <u32 kFragments>
LOCKSTEP_INLINE void pin(f32 (&values)[kFragments][4]) {
#pragma unroll
  for (auto& fragment : values) asm volatile("" : LOCKSTEP_FRAGMENT(fragment)::"memory");
}

template <bool kAdds>
LOCKSTEP_INLINE void multiply_lines(Scores& scores, u64 a, u64 b) {
  asm volatile(LOCKSTEP_MULTIPLY "%32, %33, %34, 1, 1, 0, 0;"
               : LOCKSTEP_FRAGMENTS(scores)
               : "l"(a), "l"(b), "n"(kAdds ? 1 : 0));
}

// The dot products of the group's own vectors with a tile's.
LOCKSTEP_INLINE void dot_products(Scores& scores, const Element* own, const Element* tile) {
  const u64 a = describe(own), b = describe(tile);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  multiply_lines<false>(scores, a, b);
#pragma unroll
  for (u32 k = 16; k < kWidth; k += 16) {
    multiply_lines<true>(scores, a + place_in_tile<kOwn>(0, k) / kPacket,
                         b + place_in_tile<kOther>(0, k) / kPacket);
  }
}

// Adds the first columns of a tile's vectors, each times its weight.
template <u32 kFragments>
LOCKSTEP_INLINE void add_weighted(f32 (&sums)[kFragments][4], const Scores& weights,
                                  const Element* tile) {
  u32 packed[kOther / 16][4];
#pragma unroll
  for (u32 k = 0; k < kOther / 16; ++k) {
    pack_weights(packed[k], weights, 2 * k);
#pragma unroll
    for (u32& word : packed[k]) asm volatile("" : "+r"(word)::"memory");
  }
  pin(sums);
  const u64 b = describe(tile);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (u32 k = 0; k < kOther / 16; ++k) {
#pragma unroll
    for (u32 n = 0; n < kFragments; n += 8) {
      asm volatile(LOCKSTEP_MULTIPLY "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
                   : LOCKSTEP_FRAGMENTS(sums + n)
                   : "r"(packed[k][0]), "r"(packed[k][1]), "r"(packed[k][2]), "r"(packed[k][3]),
                     "l"(b + place_in_tile<kOther>(16 * k, 8 * n) / kPacket));
    }
  }
}

template <typename... Results>
LOCKSTEP_INLINE void finish_products(Results&... results) {
  asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
  (pin(results), ...);
}
