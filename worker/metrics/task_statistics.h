// The sums from which one label's metrics follow.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "worker/metrics/group_sample.h"
#include "worker/metrics/score_bins.h"
#include "worker/metrics/score_histogram.h"

namespace lockstep {

// A column of a row-major matrix.
template <typename T>
struct Column {
  const T* first = nullptr;
  int64_t stride = 1;

  const T& operator[](int64_t row) const { return first[row * stride]; }
  explicit operator bool() const { return first != nullptr; }
};

struct ScoredRows {
  int64_t count = 0;
  Column<float> scores;
  Column<float> labels;
  // These two may be absent. A group is two words, the low one first.
  Column<float> weights;
  Column<uint32_t> groups;
};

// Statistics merge only with others of the same detail.
enum class Detail : uint8_t {
  kExact,
  // For the training loop: AUC comes from a ScoreHistogram, and fewer rows are kept for groups.
  kQuick,
};

// Each is absent where it is undefined, or if a score was NaN.
struct TaskMetrics {
  std::optional<double> auc;
  std::optional<double> group_auc;
  // With each row's probability kept at least 1e-7 from 0 and 1.
  std::optional<double> log_loss;
  // The log loss over that of always predicting the labels' mean.
  std::optional<double> normalized_entropy;
  // The mean score over the mean label.
  std::optional<double> calibration;
  std::optional<double> rmse;
};

class TaskStatistics {
 public:
  TaskStatistics(bool regression, Detail detail);

  void add(const ScoredRows& rows);

  void write(std::string& out) const;
  // Adds what another wrote at the start of `in`, and moves past it.
  void merge(std::string_view& in);

  TaskMetrics metrics() const;
  int64_t nan_scores() const { return nan_scores_; }
  double mean_label() const { return sums_.label / sums_.weight; }

 private:
  // Each row's term is multiplied by its weight.
  struct Sums {
    double weight = 0;
    double label = 0;
    double score = 0;
    double squared_error = 0;
    double log_loss = 0;
  };

  template <bool kRegression>
  void add_sums(const ScoredRows& rows);
  void add_ranks(const ScoredRows& rows);
  ScoreBins all_bins() const;

  bool regression_;
  Detail detail_;
  int64_t nan_scores_ = 0;
  Sums sums_;
  ScoreBins bins_;
  // Made by the first rows.
  std::optional<ScoreHistogram> histogram_;
  GroupSample groups_;
};

}  // namespace lockstep
