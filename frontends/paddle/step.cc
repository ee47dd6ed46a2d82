#include "frontends/paddle/step.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "core/graph.h"
#include "frontends/paddle/dataflow.h"
#include "frontends/paddle/ops/op_def.h"
#include "frontends/paddle/step_outputs.h"

namespace lockstep {
namespace {

using ops::Scope;
using ops::Value;

void lower_op(const PaddleModel& model, const SourceOp& source, Scope& scope,
              double row_sum_scale = 1) {
  scope.graph().set_source(short_description(source));
  naming_op(model.main, source, [&] { ops::Op(source, model.main, scope, row_sum_scale).lower(); });
}

// The ops that the scores, evaluation's label and `targets` need.
void lower_ancestors(const PaddleModel& model, Scope& scope, Mode mode,
                     std::vector<std::string> targets) {
  require_scores(model, mode);
  for (const Score& score : model.scores) targets.push_back(score.variable);
  if (mode == Mode::kEvaluate) targets.push_back(model.scores.back().label);
  if (model.fleet.world) write_for_one_rank(scope.graph());
  const std::set<int> needed = ancestry_of(model.main, targets).ops;
  for (const SourceOp& op : model.main.ops) {
    if (needed.contains(op.index)) lower_op(model, op, scope);
  }
}

class TrainingStep {
 public:
  TrainingStep(const PaddleModel& model, Scope& scope)
      : model_(model), scope_(scope), loss_ops_(ancestry_of(model.main, {model.loss}).ops) {
    for (const auto& [name, stored] : model.stored.used) {
      if (stored.spec.role == StateRole::kParameter && passes_gradient(name)) {
        carriers_.insert(name);
      }
    }
  }

  void lower(const ParameterUpdate& update) {
    for (const SourceOp& op : model_.main.ops) {
      if (!gradients_ && model_.backward && op.index > model_.backward->position) differentiate();
      // A fleet averages its ranks' losses, so a sum over rows in the loss is shared among them.
      lower_op(model_, op, scope_,
               loss_ops_.contains(op.index) ? 1.0 / model_.fleet.joined_ranks : 1);
      if (!gradients_) stop_gradients(op);
    }
    const Gradients& gradients = gradients_ ? *gradients_ : differentiate();
    if (const auto left = left_to_the_job(gradients); !left.empty()) update(gradients, left);
    output_printed(model_, scope_, model_.watched.printed);
    output_checks(model_, scope_);
    output_training_scores(model_, scope_);
    scope_.graph().set_source("state");
    for (const auto& [name, stored] : model_.stored.used) {
      if (!scope_.written(name) || scope_.unreadable(name)) continue;
      with_variable(model_, scope_, "persistable variable", name, [&](Tensor value) {
        const Tensor old = scope_.stored(stored.spec.name);
        if (value.id == old.id) return;
        // An auc op's counts of rows need no check.
        if (old.type().dtype == DType::kI64 && scope_.producer(name)->type != "auc") {
          value = scope_.exact(scope_.read(name));
          scope_.integers().require_below(value, ops::kDoubleBits, value);
        }
        assign(old, value);
      });
    }
    scope_.integers().output_refusals();
  }

 private:
  bool passes_gradient(const std::string& name) const {
    if (model_.backward) return model_.backward->variables.contains(name);
    const ops::Variable* variable = model_.main.find(name);
    return variable == nullptr || !variable->stop_gradient;
  }

  // Cuts the gradient wherever the program does, at the first tensor that it would reach.
  void stop_gradients(const SourceOp& op) {
    const bool carries = std::ranges::any_of(
        op.all_inputs(), [&](const std::string& name) { return carriers_.contains(name); });
    for (const std::string& name : op.all_outputs()) {
      if (scope_.producer(name) != &op || scope_.unreadable(name)) continue;
      carriers_.erase(name);
      if (model_.backward && passes_gradient(name)) carriers_.insert(name);
      if (!carries) continue;
      const Value& value = scope_.read(name);
      if (passes_gradient(name) || value.as<ops::SparseGradient>() != nullptr) {
        carriers_.insert(name);
      } else {
        scope_.replace(name, ops::without_gradient(value));
      }
    }
  }

  const Gradients& differentiate() {
    const Tensor loss = with_variable(model_, scope_, "loss", model_.loss, [](Tensor value) {
      if (value.type().batched() || value.type().elements() != 1) {
        throw InputError("it is {}, but must be one number", to_string(value.type()));
      }
      return value;
    });
    output(kLossOutput, cast(scope_.tensor(scope_.read(model_.reported_loss)), DType::kF32));
    const double seed = model_.backward ? model_.backward->seed * model_.fleet.joined_ranks : 1;
    const Gradients& gradients = gradients_.emplace(loss, seed);
    if (!model_.backward) return gradients;
    for (const SourceOp& op : model_.main.ops) {
      for (const std::string& name : op.all_inputs()) bind_gradient(gradients, name);
      if (op.type != "coalesce_tensor") continue;
      for (const std::string& name : op.all_outputs()) bind_gradient(gradients, name);
    }
    for (const std::string& name : model_.watched.checked) bind_gradient(gradients, name);
    for (const std::string& name : model_.watched.printed) {
      if (!differentiated_variable(name).empty() && !varies_by_row(scope_, name)) {
        bind_gradient(gradients, name);
      }
    }
    return gradients;
  }

  // If `name` is the gradient of a variable, gives it that value.
  void bind_gradient(const Gradients& gradients, const std::string& name) {
    const std::string variable = differentiated_variable(name);
    if (variable.empty() || name != gradient_name(variable) || !passes_gradient(variable) ||
        !bound_.insert(name).second) {
      return;
    }
    with_variable(model_, scope_, "differentiated variable", variable, [&](Tensor x) {
      const RowGradient rows = gradients.rows(x);
      const ops::Variable* declared = model_.main.find(name);
      const bool grows = scope_.growth_of(x) != nullptr;
      if (!rows.terms.empty() && !gradients.dense(x) &&
          (grows || (declared != nullptr && declared->selected_rows))) {
        scope_.replace(name, {ops::SparseGradient{rows, grows}, x.type()});
        return;
      }
      scope_.replace(name, ops::value_of(gradients.whole(x)));
    });
  }

  Tensors left_to_the_job(const Gradients& gradients) {
    Tensors parameters;
    for (const auto& [name, stored] : model_.stored.used) {
      if (stored.spec.role != StateRole::kParameter || scope_.written(name) ||
          !passes_gradient(name) ||
          (model_.has_optimizer && !model_.server_updates.contains(name))) {
        continue;
      }
      const Tensor parameter = scope_.stored(name);
      if (gradients.dense(parameter) || !gradients.rows(parameter).terms.empty()) {
        parameters.push_back(parameter);
      }
    }
    if (parameters.empty() && !model_.has_optimizer) {
      throw InputError(
          "{}: the gradient of the loss, {}, reaches no parameter; check stop_gradient",
          model_.main.file, quote(model_.loss));
    }
    return parameters;
  }

  const PaddleModel& model_;
  Scope& scope_;
  std::set<int> loss_ops_;
  // The variables through which a gradient would reach a parameter.
  std::set<std::string> carriers_;
  std::optional<Gradients> gradients_;
  std::set<std::string> bound_;
};

}  // namespace

void lower_training_step(const PaddleModel& model, Scope& scope, const ParameterUpdate& update) {
  if (model.loss.empty()) {
    throw InputError("{}: has no backward ops; to train it, name its loss variable in paddle.loss",
                     model.main.file);
  }
  for (const auto& [name, stored] : model.stored.used) {
    if (!model.fleet.world || !stored.growth) continue;
    throw InputError(
        "{}: runs as written, so ranks cannot share the growing table {}; set paddle.collectives "
        "to REPLACED",
        model.main.file, quote(name));
  }
  if (model.fleet.world && !model.has_optimizer) {
    throw InputError("{}: runs as written, so it needs optimizer ops; export it after minimize()",
                     model.main.file);
  }
  if (model.fleet.world) write_for_one_rank(scope.graph());
  TrainingStep(model, scope).lower(update);
}

void require_scores(const PaddleModel& model, Mode mode) {
  if (model.scores.empty()) {
    throw InputError("{}: no fetch, auc or loss op shows what it predicts; set paddle.scores",
                     model.main.file);
  }
  if (mode == Mode::kEvaluate && model.scores.back().label.empty()) {
    throw InputError("{}: no auc or loss op shows which variable is the label; set paddle.label",
                     model.main.file);
  }
}

void lower_scoring_step(const PaddleModel& model, Scope& scope, Mode mode) {
  const std::set<std::string>& watched = model.watched.printed_in_prediction;
  lower_ancestors(model, scope, mode, {watched.begin(), watched.end()});
  output_printed(model, scope, watched);
  output(kScoresOutput, scores_of(model, scope, mode));
  if (mode == Mode::kEvaluate) output(kLabelsOutput, labels_of(model, scope));
  scope.integers().output_refusals();
}

void lower_served_step(const PaddleModel& model, Scope& scope) {
  lower_ancestors(model, scope, Mode::kPredict, {});
  const Tensor scores = scores_of(model, scope, Mode::kPredict);
  output(kScoresOutput, scope.integers().nan_where_refused(scores));
}

}  // namespace lockstep
