#include "worker/metrics/statistics.h"

#include <fmt/format.h>

#include <cmath>
#include <optional>

#include "base/message.h"
#include "runtime/step_loop.h"
#include "worker/metrics/wire.h"

namespace lockstep {
namespace {

bool has_absent_label(const ScoredRows& rows) {
  bool found = false;
  for (int64_t row = 0; row < rows.count; ++row) found |= std::isnan(rows.labels[row]);
  return found;
}

}  // namespace

void RankSums::add(std::optional<int64_t> better, double weight) {
  weights += weight;
  if (!better) return;
  const auto rank = static_cast<double>(*better + 1);
  reciprocals += weight / rank;
  if (*better >= kCut) return;
  hits += weight;
  gains += weight / std::log2(rank + 1);
}

Statistics::Statistics(const Program& program, Detail detail)
    : reader_(program.schema()), detail_(detail) {
  for (const Target& target : program.targets()) {
    tasks_.push_back({target, TaskStatistics(target.regression, detail)});
  }
  expect(!tasks_.empty(), "a program has a target");
}

bool Statistics::add(const CommittedStep& step, const std::vector<int64_t>* only) {
  // A model without labels has only ranks, which training does not compute.
  const bool has_labels = !tasks_.front().target.is_item;
  if (!has_labels && detail_ == Detail::kQuick) return false;
  for (int64_t task = 0; has_labels && task < std::ssize(tasks_); ++task) {
    const std::optional<ScoredRows> rows = reader_.read(step, task, std::ssize(tasks_));
    if (!rows) return false;
    const bool takes_all = only == nullptr && !has_absent_label(*rows);
    tasks_[task].statistics.add(takes_all ? *rows : chosen_.choose(*rows, only));
  }
  rows_ += only != nullptr ? std::ssize(*only) : step.batch.rows;
  return true;
}

void Statistics::clear() {
  rows_ = 0;
  ranks_ = {};
  for (Task& task : tasks_) task.statistics = TaskStatistics(task.target.regression, detail_);
}

std::string Statistics::serialize() const {
  std::string out;
  put_number(out, rows_);
  for (const Task& task : tasks_) task.statistics.write(out);
  if (detail_ == Detail::kQuick) return out;
  for (const double sum : {ranks_.weights, ranks_.hits, ranks_.gains, ranks_.reciprocals})
    put_real(out, sum);
  return out;
}

void Statistics::merge(std::string_view serialized) {
  rows_ += take_count(serialized);
  for (Task& task : tasks_) task.statistics.merge(serialized);
  if (detail_ == Detail::kQuick) return;
  for (double* sum : {&ranks_.weights, &ranks_.hits, &ranks_.gains, &ranks_.reciprocals})
    *sum += take_real(serialized);
}

MetricValues Statistics::values() const {
  MetricValues all{rows_};
  for (const Task& task : tasks_) {
    const TaskMetrics metrics = task.statistics.metrics();
    auto& named = all.tasks.emplace_back(MetricValues::Task{task.target.name}).values;
    if (task.target.is_item || ranks_.weights > 0) {
      named = {{"hr@10", ranks_.hit_rate()}, {"ndcg@10", ranks_.ndcg()}, {"mrr", ranks_.mrr()}};
    }
    if (task.target.is_item) continue;
    named.insert(named.begin(), {{"auc", metrics.auc},
                                 {"logloss", metrics.log_loss},
                                 {"ne", metrics.normalized_entropy},
                                 {"calibration", metrics.calibration},
                                 {"rmse", metrics.rmse}});
    if (reader_.has_groups()) named.emplace(named.begin() + 1, "gauc", metrics.group_auc);
  }
  return all;
}

std::string Statistics::summary() const {
  std::string text = fmt::format("{} rows", rows_);
  for (const MetricValues::Task& task : values().tasks) {
    if (tasks_.size() > 1) text += fmt::format("; {}:", quote(task.label));
    for (const auto& [name, value] : task.values) {
      if (value) text += fmt::format("  {} {:.4f}", name, *value);
    }
  }
  return text;
}

}  // namespace lockstep
