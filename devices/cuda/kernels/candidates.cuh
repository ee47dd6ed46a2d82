// The softmax over candidates. A block owns queries, or in the backward pass keys, and one slice of
// the result's columns.
constexpr u32 kSlice = kPadded / kSlices;

struct Side {
  const Element* vectors;
  const u32* ids;
  u32 live;
};

// `own_value` is a query's positive logit, or a key's bias. `bias` and `weights` are of the other
// side: the keys' bias and null, or the queries' log sums and gradients.
template <bool kBackward>
LOCKSTEP_INLINE void sweep_candidates(Side own, Side other, const u32* lanes, const f32* own_value,
                                      const f32* bias, const f32* weights, f32* result,
                                      f32* log_sums) {
  constexpr u32 kBlocks = (kOwnCapacity + kOwn - 1) / kOwn;
  const u32 first = blockIdx.x % kBlocks * kOwn, slice = blockIdx.x / kBlocks % kSlices * kSlice;
  const u32 part = blockIdx.x / (kBlocks * kSlices);
  const u32 begin = part * kPartSize,
            end = first < own.live ? min(begin + kPartSize, other.live) : 0;
  SharedMemory memory;
  Element* vectors = memory.take_vectors(kOwn);
  Element* tiles = memory.take_vectors(2 * kOther);
  u32* other_ids = memory.take<u32>(2 * kOther);
  u32* other_lanes = memory.take<u32>(2 * kOther);
  f32* other_bias = memory.take<f32>(2 * kOther);
  f32* other_weights = memory.take<f32>(2 * kOther);
  if (begin < end)
    fetch_tile<kOwn>(vectors, own.vectors + (u64)first * kWidth, kWidth, own.live - first);
  bool alive[2];
  u32 ids[2], own_lanes[2];
  f32 values[2];
#pragma unroll
  for (u32 half = 0; half < 2; ++half) {
    const u32 row = first + own_row(2 * half);
    alive[half] = row < own.live;
    ids[half] = alive[half] ? own.ids[row] : 0;
    own_lanes[half] = kHasLanes && alive[half] ? lanes[row] : 0;
    values[half] = alive[half] ? own_value[row] * kLog2E : (kBackward ? minus_infinity() : 0);
  }
  // The positive logit is the first of each softmax.
  const f32 one = threadIdx.x % 4 == 0 && part == 0 ? 1 : 0;
  RunningSoftmax softmax{{values[0], values[1]}, {one, one}};
  f32 sums[kSlice / 8][4] = {};
  const auto fetch = [&](u32 at, u32 buffer) {
    fetch_tile<kOther>(tiles + buffer * kOther * kPitch, other.vectors + (u64)at * kWidth, kWidth,
                       end - at);
    fetch_values(other_ids + buffer * kOther, other.ids + at, 1, end - at);
    fetch_values(other_bias + buffer * kOther, bias + at, 1, end - at);
    if (kHasLanes) fetch_values(other_lanes + buffer * kOther, lanes + at, 1, end - at);
    if (kBackward) fetch_values(other_weights + buffer * kOther, weights + at, 1, end - at);
  };
  sweep(begin, end, fetch, [&](u32 at, u32 buffer) {
    const Element* tile = tiles + buffer * kOther * kPitch;
    Scores scores;
    dot_products(scores, vectors, tile);
    finish_products(scores);
#pragma unroll
    for (u32 j = 0; j < kOther / 8; ++j) {
      const u32 pair = buffer * kOther + column_of(j, 0);
      u32 their_ids[2], their_lanes[2] = {};
      f32 their_bias[2], their_weights[2] = {};
      load(their_ids, other_ids + pair);
      load(their_bias, other_bias + pair);
      if (kHasLanes) load(their_lanes, other_lanes + pair);
      if (kBackward) load(their_weights, other_weights + pair);
#pragma unroll
      for (u32 e = 0; e < 4; ++e) {
        // With && these would be branches.
        const bool counts = (at + column_of(j, e) < end) & (their_ids[e % 2] != ids[e / 2]) &
                            (their_lanes[e % 2] == own_lanes[e / 2]);
        const f32 shift = (kBackward ? -kLog2E : kLog2E) * their_bias[e % 2];
        const f32 logit = counts ? scores[j][e] * kLog2E + shift : minus_infinity();
        scores[j][e] =
            kBackward ? their_weights[e % 2] * power_of_two(logit + values[e / 2]) : logit;
      }
    }
    if (!kBackward) softmax.add(scores, sums);
    add_weighted(sums, scores, tile + place_in_tile<kOther>(0, slice));
    finish_products(sums);
  });
  f32 factors[2] = {1, 1};
#pragma unroll
  for (u32 half = 0; !kBackward && half < 2; ++half) {
    const f32 log_sum = softmax.finish(half);
    factors[half] = alive[half] && softmax.total[half] > 0 ? 1 / softmax.total[half] : 0;
    if (alive[half] && slice == 0 && threadIdx.x % 4 == 0)
      log_sums[part * kOwnCapacity + first + own_row(2 * half)] = log_sum;
  }
  store_rows(result + ((u64)part * kOwnCapacity + first) * kWidth + slice, kWidth,
             kOwnCapacity - first, kWidth - min(slice, kWidth), sums, factors[0], factors[1]);
}

// Joins one element of the parts' results. Those of a softmax count by their share of its sum.
template <bool kBackward>
LOCKSTEP_INLINE void join_parts(u32 at, u32 live, const f32* parts, f32* result, f32* log_sums) {
  constexpr u32 kElements = kOwnCapacity * kWidth;
  const u32 row = at / kWidth;
  const f32* logs = parts + kParts * kElements + row;
  const bool weighs = !kBackward && row < live;
  f32 largest = minus_infinity(), total = 0, shares = 0;
  for (u32 part = 0; weighs && part < kParts; ++part)
    largest = fmaxf(largest, logs[part * kOwnCapacity]);
#pragma unroll 16
  for (u32 part = 0; part < kParts; ++part) {
    const f32 share = weighs ? expf(logs[part * kOwnCapacity] - largest) : 1;
    total += share * parts[part * kElements + at];
    shares += share;
  }
  result[at] = weighs ? total / shares : total;
  if (weighs && at % kWidth == 0) log_sums[row] = largest + logf(shares);
}
