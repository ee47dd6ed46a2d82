#pragma once

#include <cstdint>
#include <span>

#include "worker/feed/batch_ring.h"
#include "worker/feed/formats/row_format.h"
#include "worker/feed/task_pool.h"

namespace lockstep {

// Copies parsed rows into a batch. Shuffled rows are scattered over more memory than the caches
// hold, so one thread cannot keep a GPU fed, and large batches are shared with helpers.
class BatchPacker {
 public:
  using Rows = std::span<const uint32_t* const>;

  BatchPacker(const BatchSchema& schema, const BatchLayout& layout, bool tagged, int helpers);

  // Sets the slot's rows, ragged ids and tags, and has the ring grow its buffer if need be.
  void pack(Rows rows, BatchSlot& slot, BatchRing& ring);

 private:
  void place_ragged(Rows rows, BatchSlot& slot, BatchRing& ring);
  void copy(Rows rows, size_t begin, size_t end, std::byte* data) const;
  void copy_tags(Rows rows, BatchSlot& slot) const;

  RowShape shape_;
  BatchLayout layout_;
  bool tagged_;
  int helpers_;
  // Where each row's ragged ids start in the batch, and where the last one's end.
  std::vector<uint32_t> first_ids_;
  TaskPool pool_;
};

}  // namespace lockstep
