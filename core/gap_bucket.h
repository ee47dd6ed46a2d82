// The buckets of attention's bias. Generated CUDA kernels embed this file.
#ifndef LOCKSTEP_CORE_GAP_BUCKET_H_
#define LOCKSTEP_CORE_GAP_BUCKET_H_

namespace lockstep {

// Each doubling of a gap spans 2 to this power buckets.
inline constexpr int kPositionBucketBits = 2;
inline constexpr int kTimeBucketBits = 1;
inline constexpr int kTimeBuckets = 64;

// Of the gap between `a` and `b`. Small gaps have a bucket each.
#ifdef __CUDACC__
__device__
#endif
    inline unsigned
    gap_bucket(unsigned a, unsigned b, int bits) {
  const unsigned gap = a > b ? a - b : b - a;
#ifdef __CUDACC__
  const int dropped = 31 - __clz(gap | 1U << bits) - bits;
#else
  const int dropped = 31 - __builtin_clz(gap | 1U << bits) - bits;
#endif
  return (dropped << bits) + (gap >> dropped);
}

}  // namespace lockstep

#endif  // LOCKSTEP_CORE_GAP_BUCKET_H_
