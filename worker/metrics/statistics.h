// The metrics of all of a program's targets over some rows.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/program.h"
#include "store/report.h"
#include "worker/metrics/step_rows.h"
#include "worker/metrics/task_statistics.h"

namespace lockstep {

// Of the rows whose item was ranked among the catalogue.
struct RankSums {
  static constexpr int64_t kCut = 10;

  // `better` items come before the row's own. Nothing if that can never be recommended.
  void add(std::optional<int64_t> better, double weight);
  // Each is absent if there are no such rows.
  std::optional<double> hit_rate() const { return mean(hits); }
  std::optional<double> ndcg() const { return mean(gains); }
  std::optional<double> mrr() const { return mean(reciprocals); }
  std::optional<double> mean(double sum) const {
    return weights > 0 ? std::optional(sum / weights) : std::nullopt;
  }

  double weights = 0;
  double hits = 0;
  double gains = 0;
  double reciprocals = 0;
};

class Statistics {
 public:
  struct Task {
    Target target;
    TaskStatistics statistics;
  };

  Statistics(const Program& program, Detail detail);

  // This rank's rows of the step, or those that `only` lists. A task leaves out the rows that lack
  // its label. False if the step gives no scores.
  bool add(const CommittedStep& step, const std::vector<int64_t>* only = nullptr);
  void clear();

  std::string serialize() const;
  void merge(std::string_view serialized);

  int64_t rows() const { return rows_; }
  const std::vector<Task>& tasks() const { return tasks_; }

  // Only Detail::kExact keeps these.
  RankSums& ranks() { return ranks_; }
  const RankSums& ranks() const { return ranks_; }
  MetricValues values() const;
  // For a log line.
  std::string summary() const;

 private:
  StepRows reader_;
  ChosenRows chosen_;
  Detail detail_;
  int64_t rows_ = 0;
  std::vector<Task> tasks_;
  RankSums ranks_;
};

}  // namespace lockstep
