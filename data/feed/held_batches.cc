#include "data/feed/held_batches.h"

#include <cstring>

namespace lockstep {

HeldBatches::HeldBatches(Feed& feed, const std::function<Buffer(int64_t)>& allocate) {
  for (int empty = 0; empty < kMaxHeldBatches; feed.commit()) {
    const Batch batch = feed.next();
    const int64_t bytes = feed.layout().bytes(batch.ragged_ids);
    std::byte* data = buffers_.emplace_back(allocate(bytes)).get();
    std::memcpy(data, batch.data, bytes);
    batches_.push_back({data, batch.rows, batch.ragged_ids, batch.dry_lanes});
    rows_ += batch.rows;
    empty += batch.rows == 0 ? 1 : 0;
  }
  feed.finish_epoch();
}

Batch HeldBatches::next() {
  if (given_ == std::ssize(batches_)) given_ -= kMaxHeldBatches;
  return batches_[given_++];
}

}  // namespace lockstep
