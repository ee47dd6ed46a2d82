#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "worker/metrics/score_bins.h"

namespace lockstep {

// AUC by group, in bounded memory. It is exact up to `max_rows` rows. Past that it keeps all rows
// of the groups with the lowest hashes, which are the same on every rank; and once few groups are
// left, every second, fourth or eighth row of those.
class GroupSample {
 public:
  explicit GroupSample(size_t max_rows) : max_rows_(max_rows) {}

  // They have groups.
  void add(const ScoredRows& rows);

  void write(std::string& out) const;
  // Adds what another wrote at the start of `in`, and moves past it.
  void merge(std::string_view& in);

  // The mean of the AUCs of the groups that have both classes, each weighted by its rows.
  std::optional<double> auc() const;

 private:
  struct Row {
    uint64_t hash;
    RankedRow ranked;
  };

  // In both, the row stands for `stride` rows.
  bool takes_next(uint64_t stride);
  void keep(Row row, uint64_t stride);
  bool has_many_groups() const;
  void keep_hashes_up_to(uint64_t highest);
  void keep_every_second_row();

  size_t max_rows_;
  uint64_t highest_hash_ = UINT64_MAX;
  // Each kept row stands for this many: a power of 2.
  uint64_t stride_ = 1;
  uint64_t passed_over_ = 0;
  std::vector<Row> rows_;
};

}  // namespace lockstep
