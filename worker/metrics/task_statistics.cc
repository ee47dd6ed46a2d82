#include "worker/metrics/task_statistics.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "worker/metrics/wire.h"

namespace lockstep {
namespace {

constexpr double kLeastProbability = 1e-7;
constexpr size_t kExactGroupRows = size_t{1} << 22;
constexpr size_t kQuickGroupRows = size_t{1} << 16;
// The product of this many likelihoods cannot underflow.
constexpr int64_t kRowsPerLogarithm = 32;

// Calls `take(row, score, positive, weight)` for the rows that have a place in a ranking.
template <typename Take>
void for_each_ranked(const ScoredRows& rows, Take take) {
  for (int64_t row = 0; row < rows.count; ++row) {
    const float score = rows.scores[row];
    const float weight = rows.weights ? rows.weights[row] : 1;
    if (weight > 0 && !std::isnan(score)) take(row, score, rows.labels[row] > 0, weight);
  }
}

}  // namespace

TaskStatistics::TaskStatistics(bool regression, Detail detail)
    : regression_(regression),
      detail_(detail),
      groups_(detail == Detail::kExact ? kExactGroupRows : kQuickGroupRows) {}

void TaskStatistics::add(const ScoredRows& rows) {
  if (regression_) {
    add_sums<true>(rows);
  } else {
    add_sums<false>(rows);
    add_ranks(rows);
  }
}

template <bool kRegression>
void TaskStatistics::add_sums(const ScoredRows& rows) {
  Sums sums = sums_;
  int64_t nan_scores = 0;
  for (int64_t begin = 0; begin < rows.count; begin += kRowsPerLogarithm) {
    const int64_t end = std::min(begin + kRowsPerLogarithm, rows.count);
    double product = 1;
    for (int64_t row = begin; row < end; ++row) {
      const double score = rows.scores[row];
      const double label =
          kRegression ? rows.labels[row] : static_cast<double>(rows.labels[row] > 0);
      const double weight = rows.weights ? rows.weights[row] : 1;
      nan_scores += std::isnan(score) ? 1 : 0;
      sums.weight += weight;
      sums.label += weight * label;
      sums.score += weight * score;
      sums.squared_error += weight * (score - label) * (score - label);
      if (kRegression) continue;
      const double likelihood = std::clamp(label * score + (1 - label) * (1 - score),
                                           kLeastProbability, 1 - kLeastProbability);
      if (rows.weights) {
        sums.log_loss -= weight * std::log(likelihood);
      } else {
        product *= likelihood;
      }
    }
    sums.log_loss -= std::log(product);
  }
  sums_ = sums;
  nan_scores_ += nan_scores;
}

void TaskStatistics::add_ranks(const ScoredRows& rows) {
  if (detail_ == Detail::kExact) {
    for_each_ranked(rows, [&](int64_t, float score, bool positive, float weight) {
      bins_.add(RankedRow(score, positive, weight));
    });
  } else {
    ScoreHistogram& histogram = histogram_ ? *histogram_ : histogram_.emplace();
    for_each_ranked(rows, [&](int64_t, float score, bool positive, float weight) {
      histogram.add(score, positive, weight);
    });
  }
  if (!rows.groups) return;
  for_each_ranked(rows, [&](int64_t row, float score, bool positive, float weight) {
    uint64_t group = 0;
    std::memcpy(&group, &rows.groups[row], sizeof group);
    groups_.add(group, RankedRow(score, positive, weight));
  });
}

ScoreBins TaskStatistics::all_bins() const {
  ScoreBins all = bins_;
  if (histogram_) all.add(histogram_->bins());
  return all;
}

void TaskStatistics::write(std::string& out) const {
  put_number(out, nan_scores_);
  for (const double sum :
       {sums_.weight, sums_.label, sums_.score, sums_.squared_error, sums_.log_loss}) {
    put_real(out, sum);
  }
  all_bins().write(out);
  groups_.write(out);
}

void TaskStatistics::merge(std::string_view& in) {
  nan_scores_ += static_cast<int64_t>(take_number(in));
  for (double* sum :
       {&sums_.weight, &sums_.label, &sums_.score, &sums_.squared_error, &sums_.log_loss}) {
    *sum += take_real(in);
  }
  bins_.merge(in);
  groups_.merge(in);
}

TaskMetrics TaskStatistics::metrics() const {
  TaskMetrics metrics;
  if (sums_.weight == 0 || nan_scores_ > 0) return metrics;
  metrics.rmse = std::sqrt(sums_.squared_error / sums_.weight);
  if (sums_.label != 0) metrics.calibration = sums_.score / sums_.label;
  if (regression_) return metrics;
  metrics.auc = all_bins().auc();
  metrics.group_auc = groups_.auc();
  metrics.log_loss = sums_.log_loss / sums_.weight;
  if (const double rate = mean_label(); rate > 0 && rate < 1) {
    metrics.normalized_entropy =
        *metrics.log_loss / -(rate * std::log(rate) + (1 - rate) * std::log1p(-rate));
  }
  return metrics;
}

}  // namespace lockstep
