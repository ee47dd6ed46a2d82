#include "frontends/paddle/step_outputs.h"

#include "compiler/sequences.h"
#include "core/graph.h"
#include "frontends/paddle/dataflow.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep {
namespace {

using ops::Scope;
using ops::Value;

Tensor as_matrix(Tensor x) {
  if (!x.type().batched()) throw InputError("it must have one row for each row of the batch");
  const int64_t rows = x.graph->row_capacity();
  return cast(regroup(x, {rows, x.type().elements() / rows}, Extent::rows()), DType::kF32);
}

Tensor last_column(Tensor x) { return slice(x, 1, x.dim(1) - 1, x.dim(1)); }

Tensor read_score(Tensor x, const Score& score) {
  switch (score.reading) {
    case Score::Reading::kAsItIs: return as_matrix(x);
    case Score::Reading::kLastColumn: return as_matrix(x.rank() == 0 ? x : last_column(flatten(x)));
    case Score::Reading::kSigmoid: return map(ScalarOp::kSigmoid, {as_matrix(x)});
    case Score::Reading::kSoftmax:
      return as_matrix(softmax(x, ops::normal_axis(score.axis, x.rank())));
  }
  throw_bug("unknown reading of a score");
}

}  // namespace

bool varies_by_row(Scope& scope, const std::string& name) {
  const std::string differentiated = differentiated_variable(name);
  const std::string& variable = differentiated.empty() ? name : differentiated;
  if (scope.environment().stored.contains(variable)) return false;
  const Value& value = scope.read(variable);
  const auto* ids = value.as<ops::Ids>();
  return value.type.extent.is_list() || value.selection || value.as<ops::Sequence>() != nullptr ||
         (ids != nullptr && scope.environment().slots[ids->columns[0].slot].ragged);
}

void output_printed(const PaddleModel& model, Scope& scope, const std::set<std::string>& names) {
  scope.graph().set_source("fetches and dumps");
  for (const std::string& name : names) {
    if (varies_by_row(scope, name)) continue;
    const bool owned = model.fleet.owned.contains(name) && model.fleet.world->rank > 0;
    with_variable(model, scope, "fetched or dumped variable", name, [&](Tensor x) {
      if (ops::is_integer(model.main.find(name)->type)) {
        const Tensor exact = scope.exact(scope.read(name));
        x = scope.integers().in_64_bits(exact);
        if (!x) {
          x = cast(exact, DType::kI64);
          scope.integers().require_below(exact, ops::kDoubleBits, x,
                                         fmt::format("Take {} out of them", quote(name)));
        }
      }
      output(owned ? owned_output(name) : variable_output(name), x);
    });
  }
}

void output_checks(const PaddleModel& model, Scope& scope) {
  scope.graph().set_source("check_nan_var_names");
  for (const std::string& name : model.watched.checked) {
    const Tensor count =
        model.has(name) ? with_variable(model, scope, "checked variable", name, count_non_finite)
                        : constant(scope.graph(), 0);
    output(non_finite_output(name),
           model.fleet.world ? all_reduce(count, *model.fleet.world) : count);
  }
}

Tensor scores_of(const PaddleModel& model, Scope& scope, Mode mode) {
  scope.graph().set_source("scores");
  const auto columns_of = [&](const Score& score) {
    const bool as_it_is = mode == Mode::kPredict && score.is_printed_as_logit;
    return with_variable(model, scope, "score", score.variable,
                         [&](Tensor x) { return as_it_is ? as_matrix(x) : read_score(x, score); });
  };
  return concat(map_each(model.scores, columns_of), 1);
}

Tensor labels_of(const PaddleModel& model, Scope& scope) {
  return with_variable(model, scope, "label", model.scores.back().label,
                       [](Tensor x) { return last_column(as_matrix(x)); });
}

void output_training_scores(const PaddleModel& model, Scope& scope) {
  if (model.scores.empty() || model.scores.back().label.empty()) return;
  try {
    const Tensor scores = scores_of(model, scope, Mode::kTrain);
    const Tensor labels = labels_of(model, scope);
    output(kScoresOutput, scores);
    output(kLabelsOutput, labels);
  } catch (const InputError&) {
    return;
  }
}

}  // namespace lockstep
