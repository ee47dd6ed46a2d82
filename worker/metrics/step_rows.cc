#include "worker/metrics/step_rows.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "runtime/step_loop.h"

namespace lockstep {

std::optional<RowValues> find_rows(const CommittedStep& step, const char* name) {
  const auto output = std::ranges::find(step.plan.outputs, name, &PlanOutput::name);
  if (output == step.plan.outputs.end()) return std::nullopt;
  const TensorType& type = output->type;
  expect(type.batched() && type.dtype == DType::kF32, "scores and labels are f32 rows");
  return RowValues{reinterpret_cast<const float*>(step.outputs + output->offset),
                   type.elements() / type.dims[0]};
}

ScoredRows ChosenRows::choose(const ScoredRows& rows, const std::vector<int64_t>* wanted) {
  constexpr int64_t kValues = 3;
  values_.clear();
  groups_.clear();
  for (int64_t i = 0; i < (wanted != nullptr ? std::ssize(*wanted) : rows.count); ++i) {
    const int64_t row = wanted != nullptr ? (*wanted)[i] : i;
    if (std::isnan(rows.labels[row])) continue;
    values_.insert(values_.end(), {rows.scores[row], rows.labels[row], rows.weight(row)});
    if (rows.groups) groups_.insert(groups_.end(), &rows.groups[row], &rows.groups[row] + 2);
  }
  if (values_.empty()) return {};
  ScoredRows chosen{std::ssize(values_) / kValues, {&values_[0], kValues}, {&values_[1], kValues}};
  if (rows.weights) chosen.weights = {&values_[2], kValues};
  if (rows.groups) chosen.groups = {groups_.data(), 2};
  return chosen;
}

StepRows::StepRows(const BatchSchema& schema)
    : dense_columns_(schema.dense_columns()), id_columns_(schema.id_columns()) {
  for (int field = 0; field < std::ssize(schema.dense); ++field) {
    if (schema.dense[field].is_label) label_columns_.push_back(schema.dense_column(field));
    if (schema.dense[field].is_weight) weight_column_ = schema.dense_column(field);
  }
  for (int field = 0; field < std::ssize(schema.sparse); ++field) {
    if (schema.sparse[field].is_group) group_column_ = schema.sparse_column(field);
  }
}

std::optional<ScoredRows> StepRows::read(const CommittedStep& step, int64_t target,
                                         int64_t targets) const {
  const std::optional<RowValues> scores = find_rows(step, kScoresOutput);
  const std::optional<RowValues> labels = find_rows(step, kLabelsOutput);
  if (!scores || (!labels && std::ssize(label_columns_) != targets)) return std::nullopt;
  const auto column = [&](const RowValues& matrix) {
    expect(matrix.width >= targets, "each target has a score and a label");
    return Column<float>{matrix.values + matrix.width - targets + target, matrix.width};
  };
  const BatchLayout& layout = step.plan.batch_layout;
  const auto dense = [&](int index) {
    const auto* matrix = reinterpret_cast<const float*>(step.batch.data + layout.dense);
    return Column<float>{matrix + index, dense_columns_};
  };
  ScoredRows rows{.count = step.batch.rows,
                  .scores = column(*scores),
                  .labels = labels ? column(*labels) : dense(label_columns_[target])};
  if (weight_column_ >= 0) rows.weights = dense(weight_column_);
  if (has_groups()) {
    const auto* ids = reinterpret_cast<const uint32_t*>(step.batch.data + layout.ids);
    rows.groups = {ids + group_column_, id_columns_};
  }
  return rows;
}

}  // namespace lockstep
