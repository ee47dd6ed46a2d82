#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// AUC and log loss of a stream of predictions, in bounded memory. The results do not depend on the
// order of the rows, nor on how they were shared among ranks before merging.
//
// It counts the labels of each distinct score, so AUC is exact. Past `max_bins` distinct scores it
// drops their lowest mantissa bits, no more than it must, which keeps tiny scores apart.
class ScoreStatistics {
 public:
  static constexpr size_t kDefaultMaxBins = size_t{1} << 21;

  explicit ScoreStatistics(size_t max_bins = kDefaultMaxBins);

  // `score` is the predicted probability of a positive.
  void add(float score, bool positive);

  // For another rank's merge().
  std::string serialize() const;
  void merge(std::string_view serialized);

  int64_t rows() const { return rows_; }
  int64_t positives() const { return positives_; }
  int64_t nan_scores() const { return nan_scores_; }

  // Ties count half. Nothing if a class is missing or a score was NaN.
  std::optional<double> auc() const;
  // The mean, with each row's probability kept at least 1e-7 from 0 and 1. Nothing if there are no
  // rows or a score was NaN.
  std::optional<double> log_loss() const;

 private:
  struct Bin {
    // Ordered as the scores are.
    uint32_t key;
    int64_t negatives;
    int64_t positives;
  };

  void absorb_pending() const;
  void absorb(const std::vector<Bin>& sorted) const;

  size_t max_bins_;
  int64_t rows_ = 0;
  int64_t positives_ = 0;
  int64_t nan_scores_ = 0;
  // In fixed point, where the order of a sum does not matter.
  __uint128_t loss_ = 0;

  // Rows are sorted into bins in bulk, also when a result is asked for.
  mutable std::vector<uint64_t> pending_;
  mutable std::vector<Bin> bins_;
  mutable uint32_t key_mask_ = UINT32_MAX;
};

}  // namespace lockstep
