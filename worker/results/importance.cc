#include "worker/results/importance.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "base/json.h"
#include "base/utf8.h"
#include "job/schema.h"

namespace lockstep {
namespace {

std::optional<double> skill_of(const Statistics::Task& task) {
  const TaskMetrics metrics = task.statistics.metrics();
  if (!task.target.regression) return metrics.auc;
  if (!metrics.rmse) return std::nullopt;
  const double error = metrics.relative_rmse.value_or(0);
  return std::isfinite(error) ? std::optional(1 - error * error) : std::nullopt;
}

std::map<std::string, FieldSet> inputs_of(const Job& job, const BatchSchema& schema) {
  const std::map<std::string, std::string> derived = derived_inputs(job.data());
  std::map<std::string, FieldSet> inputs;
  std::set<std::string> labels;
  for (int i = 0; i < std::ssize(schema.dense); ++i) {
    const DenseField& field = schema.dense[i];
    if (field.is_label) labels.insert(field.name);
    // A module's loss reads a copy of the label.
    if (!labels.contains(field.name) && !field.is_weight) inputs[field.name].dense.push_back(i);
  }
  for (int i = 0; i < std::ssize(schema.sparse); ++i) {
    const SparseField& field = schema.sparse[i];
    if (field.is_group || labels.contains(field.name)) continue;
    // Parallel sequences must stay equally long, so they count as one input.
    const std::string& name = field.parallel_to.empty() ? field.name : field.parallel_to;
    inputs[derived.contains(name) ? derived.at(name) : name].sparse.push_back(i);
  }
  return inputs;
}

}  // namespace

Importances measure_importances(Scorer& scorer) {
  const Statistics whole = scorer.evaluate_sample({});
  Importances result = {whole.rows()};
  std::vector<size_t> places;
  for (size_t i = 0; i < whole.tasks().size(); ++i) {
    const Statistics::Task& task = whole.tasks()[i];
    const std::optional<double> value = skill_of(task);
    if (!value) continue;
    places.push_back(i);
    result.tasks.push_back({task.target.name, task.target.regression ? "r2" : "auc", *value});
  }
  if (places.empty()) return result;
  for (const auto& [name, fields] : inputs_of(scorer.job(), scorer.program().schema())) {
    const Statistics without = scorer.evaluate_sample(fields);
    Importances::Input& input = result.inputs.emplace_back(Importances::Input{name});
    for (size_t i = 0; i < places.size(); ++i) {
      // Scores that have become NaN tell nothing.
      input.falls.push_back(result.tasks[i].value -
                            skill_of(without.tasks()[places[i]]).value_or(0));
    }
    input.importance =
        std::reduce(input.falls.begin(), input.falls.end()) / static_cast<double>(places.size());
  }
  std::ranges::stable_sort(result.inputs, std::greater(), &Importances::Input::importance);
  return result;
}

void to_json(Json& json, const Importances& importances) {
  constexpr int kDecimals = 6;
  const std::vector<Importances::Task>& tasks = importances.tasks;
  json = {{"rows", importances.rows},
          {"metric", tasks.front().metric},
          {"value", with_decimals(tasks.front().value, kDecimals)}};
  for (size_t i = 0; i < tasks.size() && tasks.size() > 1; ++i) {
    json["tasks"][valid_utf8(tasks[i].label)] = {
        {"metric", tasks[i].metric}, {"value", with_decimals(tasks[i].value, kDecimals)}};
  }
  for (const Importances::Input& input : importances.inputs) {
    Json entry = {{"name", valid_utf8(input.name)},
                  {"importance", with_decimals(input.importance, kDecimals)}};
    for (size_t i = 0; i < tasks.size() && tasks.size() > 1; ++i) {
      entry["tasks"][valid_utf8(tasks[i].label)] = with_decimals(input.falls[i], kDecimals);
    }
    json["inputs"].push_back(std::move(entry));
  }
}

}  // namespace lockstep
