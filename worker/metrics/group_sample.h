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

  void add(uint64_t group, RankedRow row) {
    if (const uint64_t hash = mix(group); hash <= highest_hash_) offer({hash, row}, 1);
  }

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

  // One to one, so no two groups meet.
  static uint64_t mix(uint64_t x) {
    constexpr uint64_t kOdd = 0x9E37'79B9'7F4A'7C15;
    x = (x ^ (x >> 32)) * kOdd + kOdd;
    x = (x ^ (x >> 29)) * kOdd;
    return x ^ (x >> 32);
  }

  // `row` stands for `stride` rows.
  void offer(Row row, uint64_t stride);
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
