#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"
#include "core/batch.h"
#include "data/feed/batch_source.h"

namespace lockstep {

struct SyntheticRow {
  bool label = false;
  // Uniform in [0, 1).
  std::vector<float> dense;
  // Those of each sparse field in turn, and where each field's end.
  std::vector<uint32_t> ids;
  std::vector<uint32_t> ends;
};

// Seeded clicks for a schema. An id's rank in its table is log-uniform (Zipf, with an
// exponent of about 1), and a ragged slot holds a Poisson number of ids, 3 on average. About a
// quarter of the labels are 1, by a hidden logistic model of the row that every seed shares.
// A sequence's length is uniform from 1 up, and its ids have no part in the label.
// All of a row's labels are the same, and its weight is 1.
class SyntheticRows {
 public:
  // If `stacked`, each sparse field's ids follow those of the one before, as in a shared table.
  // `bag_sizes`, if given, has the exact number of each sparse field's ids, and must outlive this.
  SyntheticRows(BatchSchema schema, uint64_t seed, bool stacked = false,
                std::span<const int> bag_sizes = {});

  // Valid until the next call.
  const SyntheticRow& next();

  // Room that fill() needs for that many rows.
  int64_t max_ragged_ids(int64_t rows) const;
  // Packs the next layout.row_capacity rows into `data`, which holds
  // layout.bytes(max_ragged_ids(layout.row_capacity)) bytes.
  Batch fill(const BatchLayout& layout, std::byte* data);

 private:
  int draw_bag_size(size_t index);
  void append_sequence(size_t index, int64_t length);

  BatchSchema schema_;
  std::span<const int> bag_sizes_;
  Random random_;
  std::vector<double> log_rows_;
  std::vector<int64_t> first_ids_;
  std::vector<double> dense_weights_;
  double id_weight_scale_ = 0;
  SyntheticRow row_;
};

}  // namespace lockstep
