#pragma once

#include <functional>
#include <vector>

#include "data/feed/feed.h"

namespace lockstep {

// A feed's batches, in memory. As a source it gives them once in each epoch.
class HeldBatches final : public BatchSource {
 public:
  // Reads the feed's epoch to its end.
  HeldBatches(Feed& feed, const std::function<Buffer(int64_t)>& allocate);

  Batch next() override;
  void commit() override {}
  void finish_epoch() override { given_ = 0; }
  RowCounts counts() const override { return {rows_, rows_}; }

 private:
  std::vector<Buffer> buffers_;
  // The last kMaxHeldBatches are empty.
  std::vector<Batch> batches_;
  int64_t rows_ = 0;
  int64_t given_ = 0;
};

}  // namespace lockstep
