#include "worker/results/calibration.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr int kGroups = 10;

struct ScoredRow {
  double score;
  double label;
  double weight;
};

// Equal scores stay together, or the order of a sorted file would show as miscalibration.
std::vector<Calibration::Group> equal_groups(std::vector<ScoredRow> rows) {
  std::ranges::sort(rows, {}, &ScoredRow::score);
  double total = 0;
  for (const ScoredRow& row : rows) total += row.weight;
  std::vector<Calibration::Group> groups;
  ScoredRow sum = {};
  for (size_t i = 0; i < rows.size(); ++i) {
    const ScoredRow& row = rows[i];
    sum = {sum.score + row.weight * row.score, sum.label + row.weight * row.label,
           sum.weight + row.weight};
    const bool ends =
        i + 1 == rows.size() || (sum.weight >= total / kGroups && rows[i + 1].score > row.score);
    if (!ends || sum.weight == 0) continue;
    groups.push_back({sum.score / sum.weight, sum.label / sum.weight});
    sum = {};
  }
  return groups;
}

}  // namespace

std::vector<Calibration> measure_calibration(Scorer& scorer) {
  const std::vector<Target> targets = scorer.program().targets();
  if (targets.front().is_item) return {};
  const StepRows reader(scorer.program().schema());
  std::vector<std::vector<ScoredRow>> tasks(targets.size());
  EvaluationRequest request;
  request.observe = [&](const CommittedStep& step) {
    for (int64_t task = 0; task < std::ssize(tasks); ++task) {
      const ScoredRows rows = reader.read(step, task, std::ssize(tasks)).value();
      for (int64_t row = 0; row < rows.count; ++row) {
        if (std::isnan(rows.labels[row]) || std::isnan(rows.scores[row])) continue;
        tasks[task].push_back({rows.scores[row],
                               targets[task].regression ? rows.labels[row] : rows.chance(row),
                               rows.weight(row)});
      }
    }
  };
  scorer.evaluate_sample({}, request);
  std::vector<Calibration> all;
  for (size_t task = 0; task < tasks.size(); ++task) {
    all.push_back({targets[task].name, equal_groups(std::move(tasks[task]))});
  }
  return all;
}

}  // namespace lockstep
