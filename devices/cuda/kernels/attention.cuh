// Attention over packed sequences. A block takes one tile of one head of one row. The backward
// pass computes the scores twice, once for the queries and once for the keys.
constexpr u32 kAll = kHeads * kWidth, kTiles = (kMaxLength + kOwn - 1) / kOwn;
constexpr u64 kCachedBytes = 12 << 20;
constexpr u32 kHeadsTogether = 1 + kCachedBytes / (2ULL * kMaxLength * kWidth * sizeof(Element));
constexpr u32 kBuckets = kPositionBuckets + kTimeBuckets;
constexpr f32 kShare = 1.0F / kMaxLength;
using Sums = f32[kPadded / 8][4];

struct Sequences {
  const u32* starts;
  const Element* projections;
  const f32* bias;
  const u32* times;
};

class Block {
 public:
  // The blocks of a few heads run together, so that the cache keeps the tiles that they share.
  // Under a causal mask, late queries and early keys have the most work, which goes first among
  // those.
  LOCKSTEP_INLINE Block(const Sequences& all, bool owns_keys) {
    const u32 first_head = blockIdx.x / (kTiles * kHeadsTogether) * kHeadsTogether;
    const u32 heads = min(kRows * kHeads - first_head, kHeadsTogether);
    const u32 number = blockIdx.x - first_head * kTiles, of_all = first_head + number % heads;
    const u32 tile = number / heads, row = of_all / kHeads;
    head = of_all % kHeads;
    start = all.starts[row];
    length = all.starts[row + 1] - start;
    first = (owns_keys ? tile : kTiles - 1 - tile) * kOwn;
    queries = all.projections + (u64)start * 3 * kAll + head * kWidth;
    times_ = all.times + start;
    if (first >= length) return;
    bias_ = memory.take<f32>((kBuckets + 3) / 4 * 4);
    other_times_ = memory.take<u32>(2 * kOther);
    for (u32 bucket = threadIdx.x; bucket < kBuckets; bucket += kThreads)
      bias_[bucket] = all.bias[bucket];
    for (u32 half = 0; kTimeBuckets > 0 && half < 2; ++half)
      own_times_[half] = times_[clamped(2 * half)];
  }

  // The position of a thread's own token, or of the last if it has none.
  LOCKSTEP_INLINE u32 clamped(u32 e) const { return min(first + own_row(e), length - 1); }
  // Where the head's part of the token at that position is, in a matrix of that many thirds.
  LOCKSTEP_INLINE u64 place(u32 position, u32 thirds) const {
    return (u64)(start + position) * thirds * kAll + head * kWidth;
  }
  LOCKSTEP_INLINE u64 value_place(u32 position) const {
    return (u64)(start + position) * kHeads + head;
  }
  // Whether any of the own tokens that multiply together is paired with any of a tile's.
  template <bool kOwnsKeys>
  LOCKSTEP_INLINE bool meets(u32 at) const {
    if constexpr (kOwn == kRowsTogether) return true;
    const u32 own = first + first_row_together();
    return own < length && (!kCausal || (kOwnsKeys ? own < at + kOther : at < own + kRowsTogether));
  }

  // `third` is 0 for queries, 1 for keys and 2 for values.
  template <u32 kCount>
  LOCKSTEP_INLINE void fetch(Element* to, u32 third, u32 position) const {
    fetch_tile<kCount>(to, queries + (u64)position * 3 * kAll + third * kAll, 3 * kAll,
                       length - position);
  }
  LOCKSTEP_INLINE void fetch_times(u32 at, u32 buffer) const {
    if (kTimeBuckets > 0) fetch_values(other_times_ + buffer * kOther, times_ + at, 1, length - at);
  }

  // Calls visit(bucket) for the biases of an own token and a tile's, which must both exist.
  template <typename Visit>
  LOCKSTEP_INLINE void for_each_bucket(u32 at, u32 buffer, u32 j, u32 e, const Visit& visit) const {
    using lockstep::gap_bucket, lockstep::kPositionBucketBits, lockstep::kTimeBucketBits;
    if (kPositionBuckets > 0)
      visit(gap_bucket(first + own_row(e), at + column_of(j, e), kPositionBucketBits));
    if (kTimeBuckets > 0) {
      visit(kPositionBuckets + gap_bucket(own_times_[e / 2],
                                          other_times_[buffer * kOther + column_of(j, e)],
                                          kTimeBucketBits));
    }
  }

  // Calls visit(j, e, score, whether the query sees the key) for each of a thread's dot products.
  template <bool kOwnsKeys, typename Visit>
  LOCKSTEP_INLINE void for_each_score(const Scores& dots, u32 at, u32 buffer,
                                      const Visit& visit) const {
    const u32 own = first + first_row_together();
    const bool sees_all =
        at + kOther <= length &&
        (!kCausal || (kOwnsKeys ? own + kRowsTogether <= at : at + kOther <= own));
    if (kBuckets == 0 && sees_all) {
      return for_each_element([&](u32 j, u32 e) { visit(j, e, dots[j][e] * kScale, true); });
    }
    for_each_element([&](u32 j, u32 e) {
      const u32 own = first + own_row(e), other = at + column_of(j, e);
      const bool seen = other < length && (!kCausal || (kOwnsKeys ? own <= other : other <= own));
      f32 score = dots[j][e] * kScale;
      if (kBuckets > 0 && seen && own < length) {
        for_each_bucket(at, buffer, j, e, [&](u32 bucket) { score += bias_[bucket]; });
      }
      visit(j, e, score, seen);
    });
  }

  // The keys that the block's queries may see end here.
  LOCKSTEP_INLINE u32 end_of_keys() const { return kCausal ? min(first + kOwn, length) : length; }

  SharedMemory memory;
  u32 head, start, length, first;
  const Element* queries;

 private:
  const u32* times_;
  f32* bias_;
  u32* other_times_;
  u32 own_times_[2];
};

// A weight, and the gradient of its score from that of the weight. SiLU's lack kShare. What is not
// seen is cleared by its inputs, since a choice of results would become a branch.
struct Weight {
  LOCKSTEP_INLINE Weight(f32 score, bool seen, f32 gradient, f32 log_sum, f32 correction) {
    if constexpr (kSilu && kNarrow) {
      const f32 half = seen ? 0.5F * score : 0;
      f32 slope;
      asm("tanh.approx.f32 %0, %1;" : "=f"(slope) : "f"(half));
      value = half * slope + half;
      const f32 rest = 0.5F - 0.5F * slope;
      change = (seen ? gradient : 0) * (value * rest + (1 - rest));
    } else if constexpr (kSilu) {
      const f32 gate = __fdividef(seen ? 1 : 0, 1 + power_of_two(fminf(-score * kLog2E, 100)));
      value = score * gate;
      change = gradient * (gate + value * (1 - gate));
    } else {
      value = power_of_two(seen ? (score - log_sum) * kLog2E : minus_infinity());
      change = value * (gradient - correction);
    }
  }
  f32 value, change;
};

// Matmuls sum over the whole capacity.
LOCKSTEP_INLINE void clear_tail(Element* matrix, u32 width, const Sequences& all) {
  constexpr u32 kStep = kAll % kPacket == 0 ? kPacket : 1;
  const f32 zeros[kStep] = {};
  const u64 thread = (u64)blockIdx.x * kThreads + threadIdx.x;
  for (u64 at = (u64)all.starts[kRows] * width + thread * kStep; at < (u64)kCapacity * width;
       at += (u64)gridDim.x * kThreads * kStep) {
    store(matrix + at, zeros);
  }
}

// In each of two buffers, two tiles of the other side's vectors.
struct TilePairs {
  LOCKSTEP_INLINE TilePairs(Block& block) : tiles(block.memory.take_vectors(4 * kOther)) {}

  LOCKSTEP_INLINE Element* operator()(u32 buffer, u32 which) const {
    return tiles + (2 * buffer + which) * kOther * kPitch;
  }

  // And their values.
  LOCKSTEP_INLINE void fetch_keys(Block& block, u32 at, u32 buffer) const {
    block.fetch<kOther>((*this)(buffer, 0), 1, at);
    block.fetch<kOther>((*this)(buffer, 1), 2, at);
    block.fetch_times(at, buffer);
  }

  Element* tiles;
};

LOCKSTEP_INLINE void attend(const Sequences& all, Element* result, f32* log_sums) {
  clear_tail(result, kAll, all);
  Block block(all, false);
  if (block.first >= block.length) return;
  Element* queries = block.memory.take_vectors(kOwn);
  const TilePairs tile(block);
  block.fetch<kOwn>(queries, 0, block.first);
  Sums sums = {};
  RunningSoftmax softmax{{minus_infinity(), minus_infinity()}, {0, 0}};
  const auto fetch = [&](u32 at, u32 buffer) { tile.fetch_keys(block, at, buffer); };
  sweep(0, block.end_of_keys(), fetch, [&](u32 at, u32 buffer) {
    if (!block.meets<false>(at)) return;
    Scores scores;
    dot_products(scores, queries, tile(buffer, 0));
    finish_products(scores);
    block.for_each_score<false>(scores, at, buffer, [&](u32 j, u32 e, f32 score, bool seen) {
      scores[j][e] =
          kSilu ? Weight(score, seen, 0, 0, 0).value : (seen ? score * kLog2E : minus_infinity());
    });
    if (!kSilu) softmax.add(scores, sums);
    add_weighted(sums, scores, tile(buffer, 1));
    finish_products(sums);
  });
  const u32 count = block.length - block.first;
#pragma unroll
  for (u32 half = 0; !kSilu && half < 2; ++half) {
    const f32 log_sum = softmax.finish(half);
    if (own_row(2 * half) < count && threadIdx.x % 4 == 0)
      log_sums[block.value_place(block.clamped(2 * half))] = log_sum;
  }
  store_rows(result + block.place(block.first, 1), kAll, count, kWidth, sums,
             kSilu ? kShare : 1 / softmax.total[0], kSilu ? kShare : 1 / softmax.total[1]);
}

struct Backward {
  const Element* result;
  const f32* log_sums;
  const Element* gradient;
  Element* gradients;
  // For each query and head, the dot product of the result and its gradient.
  f32* corrections;
};

LOCKSTEP_INLINE void queries_gradient(const Sequences& all, const Backward& on, f32* bias_parts) {
  clear_tail(on.gradients, 3 * kAll, all);
  Block block(all, false);
  bias_parts += (u64)blockIdx.x * kBuckets;
  if (block.first >= block.length) {
    for (u32 bucket = threadIdx.x; bucket < kBuckets; bucket += kThreads) bias_parts[bucket] = 0;
    return;
  }
  const u32 count = block.length - block.first;
  Element* queries = block.memory.take_vectors(kOwn);
  Element* gradient = block.memory.take_vectors(kOwn);
  const TilePairs tile(block);
  // Each thread has its own sum for each bucket.
  f32* of_bias = block.memory.take<f32>(kBuckets * kThreads);
  for (u32 bucket = 0; bucket < kBuckets; ++bucket) of_bias[bucket * kThreads + threadIdx.x] = 0;
  block.fetch<kOwn>(queries, 0, block.first);
  fetch_tile<kOwn>(gradient, on.gradient + block.place(block.first, 1), kAll, count);
  f32 log_sums[2] = {}, corrections[2] = {};
#pragma unroll
  for (u32 half = 0; !kSilu && half < 2; ++half) {
    const u32 position = block.clamped(2 * half);
    constexpr u32 kStep = kWidth % kPacket == 0 ? kPacket : 1;
    for (u32 column = threadIdx.x % 4 * kStep; column < kWidth; column += 4 * kStep) {
      f32 a[kStep], b[kStep];
      load(a, on.result + block.place(position, 1) + column);
      load(b, on.gradient + block.place(position, 1) + column);
#pragma unroll
      for (u32 v = 0; v < kStep; ++v) corrections[half] += a[v] * b[v];
    }
    corrections[half] = row_sum(corrections[half]);
    log_sums[half] = on.log_sums[block.value_place(position)];
    if (own_row(2 * half) < count && threadIdx.x % 4 == 0)
      on.corrections[block.value_place(position)] = corrections[half];
  }
  Sums sums = {};
  const auto fetch = [&](u32 at, u32 buffer) { tile.fetch_keys(block, at, buffer); };
  sweep(0, block.end_of_keys(), fetch, [&](u32 at, u32 buffer) {
    if (!block.meets<false>(at)) return;
    Scores scores, changes;
    dot_products(scores, queries, tile(buffer, 0));
    dot_products(changes, gradient, tile(buffer, 1));
    finish_products(scores, changes);
    block.for_each_score<false>(scores, at, buffer, [&](u32 j, u32 e, f32 score, bool seen) {
      const f32 change = changes[j][e] =
          Weight(score, seen, changes[j][e], log_sums[e / 2], corrections[e / 2]).change;
      if (kBuckets == 0 || !seen || own_row(e) >= count) return;
      block.for_each_bucket(at, buffer, j, e, [&](u32 bucket) {
        of_bias[bucket * kThreads + threadIdx.x] += change;
      });
    });
    add_weighted(sums, changes, tile(buffer, 0));
    finish_products(sums);
  });
  constexpr f32 kFactor = kSilu ? kShare : 1;
  store_rows(on.gradients + block.place(block.first, 3), 3 * kAll, count, kWidth, sums,
             kFactor * kScale, kFactor * kScale);
  if (kBuckets > 0) __syncthreads();
  for (u32 bucket = threadIdx.x; bucket < kBuckets; bucket += kThreads) {
    f32 total = 0;
    for (u32 i = 0; i < kThreads; ++i)
      total += of_bias[bucket * kThreads + (i + bucket) % kThreads];
    bias_parts[bucket] = kFactor * total;
  }
}

LOCKSTEP_INLINE void keys_gradient(const Sequences& all, const Backward& on) {
  Block block(all, true);
  if (block.first >= block.length) return;
  Element* keys = block.memory.take_vectors(kOwn);
  Element* values = block.memory.take_vectors(kOwn);
  const TilePairs tile(block);
  f32* log_sums = block.memory.take<f32>(2 * kOther);
  f32* corrections = block.memory.take<f32>(2 * kOther);
  block.fetch<kOwn>(keys, 1, block.first);
  block.fetch<kOwn>(values, 2, block.first);
  Sums of_keys = {}, of_values = {};
  const auto fetch = [&](u32 at, u32 buffer) {
    block.fetch<kOther>(tile(buffer, 0), 0, at);
    fetch_tile<kOther>(tile(buffer, 1), on.gradient + block.place(at, 1), kAll, block.length - at);
    block.fetch_times(at, buffer);
    if (kSilu) return;
    fetch_values(log_sums + buffer * kOther, on.log_sums + block.value_place(at), kHeads,
                 block.length - at);
    fetch_values(corrections + buffer * kOther, (const f32*)on.corrections + block.value_place(at),
                 kHeads, block.length - at);
  };
  sweep(kCausal ? block.first : 0, block.length, fetch, [&](u32 at, u32 buffer) {
    if (!block.meets<true>(at)) return;
    Scores scores, changes;
    dot_products(scores, keys, tile(buffer, 0));
    dot_products(changes, values, tile(buffer, 1));
    finish_products(scores, changes);
    block.for_each_score<true>(scores, at, buffer, [&](u32 j, u32 e, f32 score, bool seen) {
      const u32 query = buffer * kOther + column_of(j, e);
      const Weight weight(score, seen, changes[j][e], kSilu ? 0 : log_sums[query],
                          kSilu ? 0 : corrections[query]);
      scores[j][e] = weight.value;
      changes[j][e] = weight.change;
    });
    add_weighted(of_values, scores, tile(buffer, 1));
    add_weighted(of_keys, changes, tile(buffer, 0));
    finish_products(of_values, of_keys);
  });
  constexpr f32 kFactor = kSilu ? kShare : 1;
  Element* to = on.gradients + block.place(block.first, 3);
  const u32 count = block.length - block.first;
  store_rows(to + kAll, 3 * kAll, count, kWidth, of_keys, kFactor * kScale, kFactor * kScale);
  store_rows(to + 2 * kAll, 3 * kAll, count, kWidth, of_values, kFactor, kFactor);
}

// A block for each bucket.
LOCKSTEP_INLINE void add_bias_parts(f32* gradient, const f32* parts) {
  __shared__ f32 of_warp[32];
  f32 total = 0;
  for (u32 part = threadIdx.x; part < kTiles * kRows * kHeads; part += blockDim.x)
    total += parts[(u64)part * kBuckets + blockIdx.x];
  for (u32 distance = 16; distance > 0; distance /= 2)
    total += __shfl_xor_sync(~0U, total, distance);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = total;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (u32 warp = 1; warp < blockDim.x / 32; ++warp) total += of_warp[warp];
  gradient[blockIdx.x] = total;
}
