#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/batch.h"

namespace lockstep {

// What a MultiSlot line's prefixes say of its row. A log key replaces the id.
struct RowTag {
  std::string id;
  std::string content;
};

// One rank's rows for one step, packed as BatchLayout says, in pinned memory.
struct Batch {
  // The step loop writes the Votes at its start.
  std::byte* data = nullptr;
  int64_t rows = 0;
  int64_t ragged_ids = 0;
  // This rank's lanes that had no row left to give.
  int64_t dry_lanes = 0;
  // One for each row, if lines have prefixes.
  const RowTag* tags = nullptr;
  // The texts of the schema's kept columns, row by row.
  const std::string* kept = nullptr;
  // The rows that each of this rank's lanes gave, in order. If empty, they are all one lane's.
  std::span<const int64_t> lane_rows;
};

// The most batches that the step loop holds at once.
inline constexpr int kMaxHeldBatches = 4;

// Where the step loop gets batches. One thread calls it.
class BatchSource {
 public:
  virtual ~BatchSource() = default;

  // The epoch's next batch, valid until it is committed or the epoch is finished. Past the last row
  // it gives empty batches. It waits for slow input, and throws on bad input or at its deadline.
  virtual Batch next() = 0;
  // The oldest batch still held was trained: the cursor moves past it.
  virtual void commit() = 0;
  // Counts every row of the epoch that was not committed as dropped, and turns to the next epoch.
  virtual void finish_epoch() = 0;
  // Over all epochs so far.
  virtual RowCounts counts() const = 0;
};

}  // namespace lockstep
