#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/deadline.h"
#include "data/feed/batch_source.h"
#include "devices/device.h"

namespace lockstep {

struct LanePlace;

struct LanePosition {
  // Null until the lane has begun the epoch.
  std::shared_ptr<const LanePlace> place;
  int64_t rows_taken = 0;
};

// A batch, and the feed's state once it is committed. One without rows ends its epoch.
struct BatchSlot {
  Batch batch;
  int64_t ragged_capacity = 0;
  std::vector<int64_t> lane_rows;
  std::vector<RowTag> tags;
  std::vector<std::string> kept;
  std::vector<LanePosition> lanes;
  int64_t rejected_in_epoch = 0;
  // Negatives that were left out since the slot before.
  int64_t sampled_out = 0;
  double epoch_fraction = 0;
};

// Batches on their way from one thread that fills them to one that trains on them, and back.
class BatchRing {
 public:
  using Allocator = std::function<Buffer(int64_t bytes)>;

  BatchRing(int64_t fixed_bytes, int64_t ragged_capacity, int held_batches, Allocator allocate);

  // For the filling thread. acquire() waits for a free slot, and throws ReadCancelled once closed.
  BatchSlot& acquire();
  // Gives the slot a new buffer, with room for at least that many ragged ids.
  void grow(BatchSlot& slot, int64_t ragged_ids);
  void publish(BatchSlot& slot);
  // Thrown by take() after the batches that came before it.
  void fail(std::exception_ptr error);

  // For the training thread. take() gives null at the deadline.
  BatchSlot* take(Deadline deadline);
  void release(BatchSlot& slot);
  // Zeros, in a buffer that the previous held_batches - 1 calls did not give.
  std::byte* empty_batch() { return empty_[empty_given_++ % empty_.size()]; }

  void close();

 private:
  std::byte* allocate(int64_t ragged_capacity);

  int64_t fixed_bytes_;
  Allocator allocate_;
  // Outgrown ones stay too, since freeing pinned memory would wait for the device.
  std::vector<Buffer> buffers_;
  std::vector<BatchSlot> slots_;
  std::vector<std::byte*> empty_;
  size_t empty_given_ = 0;
  // The filling thread sleeps until this many are free, which spares most steps a system call.
  size_t refill_at_ = 1;

  std::mutex mutex_;
  std::condition_variable freed_;
  std::condition_variable published_;
  std::vector<BatchSlot*> free_;
  std::deque<BatchSlot*> ready_;
  std::exception_ptr error_;
  bool closed_ = false;
};

}  // namespace lockstep
