// Ranks a catalogue one block of scores at a time. CPUs and generated CUDA kernels share this code.
#ifndef LOCKSTEP_CORE_RANK_WORK_H_
#define LOCKSTEP_CORE_RANK_WORK_H_

#ifdef __CUDACC__
#define LOCKSTEP_RANK_INLINE __device__ inline
#else
#define LOCKSTEP_RANK_INLINE inline
#endif

namespace lockstep {

// An item's place in the catalogue, and its score.
struct RankedItem {
  // Equal scores go by the catalogue's order.
  LOCKSTEP_RANK_INLINE bool beats(const RankedItem& other) const {
    return score > other.score || (score == other.score && item < other.item);
  }

  float score;
  unsigned item;
};

// A RankKernel's operands, in this order.
struct RankOperands {
  // The catalogue's place of the block's first column, and the block's live columns. A block
  // without any holds each row's target in the column of the row's number.
  const unsigned* block;
  const float* scores;
  // Each row's first, rows + 1 in all, among `left_out`, whose items ascend within a row.
  const unsigned* bounds;
  const unsigned* left_out;
  RankedItem* targets;
  // For each row and lane: the items that beat the target, and a heap of the best, worst first.
  unsigned* better;
  RankedItem* best;
};

LOCKSTEP_RANK_INLINE void replace_worst(RankedItem* heap, unsigned size, RankedItem item) {
  unsigned at = 0;
  for (unsigned child = 1; child < size; at = child, child = 2 * at + 1) {
    if (child + 1 < size && heap[child].beats(heap[child + 1])) ++child;
    if (heap[child].beats(item)) break;
    heap[at] = heap[child];
  }
  heap[at] = item;
}

// One lane's share of one row.
LOCKSTEP_RANK_INLINE void rank_lane(const RankOperands& on, unsigned row, unsigned lane,
                                    unsigned columns, unsigned lanes, unsigned top) {
  const float* scores = on.scores + static_cast<unsigned long long>(row) * columns;
  const unsigned first = on.block[0];
  const unsigned count = on.block[1];
  const unsigned own = row * lanes + lane;
  RankedItem* heap = on.best + static_cast<unsigned long long>(own) * top;
  if (count == 0) {
    if (lane == 0) on.targets[row].score = scores[row];
    on.better[own] = 0;
    for (unsigned i = 0; i < top; ++i) heap[i] = {-3.402823466e38F, ~0U};
    return;
  }
  const RankedItem target = on.targets[row];
  const unsigned end = on.bounds[row + 1];
  unsigned next = on.bounds[row];
  for (unsigned span = end - next; span > 0;) {
    const unsigned half = span / 2;
    const bool is_before = on.left_out[next + half] < first;
    next += is_before ? half + 1 : 0;
    span = is_before ? span - half - 1 : half;
  }
  unsigned skipped = next < end ? on.left_out[next] : ~0U;
  RankedItem worst = heap[0];
  unsigned better = 0;
  for (unsigned column = lane; column < count; column += lanes) {
    const RankedItem item{scores[column], first + column};
    while (skipped < item.item) skipped = ++next < end ? on.left_out[next] : ~0U;
    if (skipped == item.item) continue;
    better += item.item != target.item && !target.beats(item) ? 1 : 0;
    if (!item.beats(worst)) continue;
    replace_worst(heap, top, item);
    worst = heap[0];
  }
  on.better[own] += better;
}

}  // namespace lockstep

#endif  // LOCKSTEP_CORE_RANK_WORK_H_
