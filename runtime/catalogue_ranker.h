// Ranks a job's catalogue for the rows of batches.
#pragma once

#include <optional>

#include "data/batch_ids.h"
#include "data/catalogue.h"
#include "data/feed/held_batches.h"
#include "runtime/job_setup.h"
#include "runtime/ranker.h"

namespace lockstep {

class CatalogueRanker {
 public:
  // Declares the states that the items' vectors need. Both arguments must outlive it.
  CatalogueRanker(const JobSetup& setup, State& state, int64_t top, int64_t rows_at_once = 256);

  const Catalogue& catalogue() const { return *catalogue_; }

  // Computes the items' vectors from the state as it is now, and reads the catalogue again if its
  // file has changed. All ranks call it.
  void refresh();

  // For each row of the batch. `vectors` has the rows' own. If `has_targets`, a row's item is its
  // target, and so no part of its history.
  std::vector<RankQuery> queries_of(const Batch& batch, const BatchLayout& layout,
                                    const float* vectors, bool has_targets) const;
  std::vector<Ranking> rank(std::span<const RankQuery> queries) { return ranker_->rank(queries); }

 private:
  void read_items();

  Retrieval retrieval_;
  const BatchSchema& schema_;
  std::shared_ptr<CurrentCatalogue> current_;
  JobSetup items_;
  int64_t items_in_batch_;
  Device& device_;
  int64_t top_;
  int64_t rows_at_once_;
  // What was last read, and the file's version then.
  std::shared_ptr<const Catalogue> catalogue_;
  uint64_t version_ = 0;
  // They outlive the step loop, whose uploads read them.
  std::unique_ptr<HeldBatches> batches_;
  StepLoop loop_;
  std::optional<Ranker> ranker_;
};

}  // namespace lockstep
