#include "frontends/paddle/import.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "compiler/passes/step_limits.h"
#include "core/graph.h"
#include "frontends/optimizer/job_optimizer.h"
#include "frontends/paddle/dataflow.h"
#include "frontends/paddle/lookup_tables.h"
#include "frontends/paddle/ops/op_def.h"
#include "frontends/paddle/saved_values.h"
#include "frontends/paddle/step.h"
#include "job/schema.h"

namespace lockstep {
namespace {

// For a program that names no batch size. Any will do, since only shapes matter.
constexpr int64_t kTrialRows = 2;

// In place of the job's optimizer, so that the backward pass counts toward the step's size.
void output_gradients(const Gradients& gradients, const Tensors& parameters) {
  for (const Tensor parameter : parameters) {
    if (const Tensor dense = gradients.dense(parameter)) output("gradient", dense);
    const RowGradient rows = gradients.rows(parameter);
    for (const RowGradient::Term& term : rows.terms) output("gradient", term.gradient);
  }
}

// Lowers every step that the program has, which finds its faults and how it uses each slot.
BatchSchema schema_by_trial(const PaddleModel& model) {
  const std::vector<ops::InputSlot>& inputs = model.slots.inputs;
  std::vector<ops::SlotUse> uses(inputs.size());
  const auto try_step = [&](Mode mode) {
    Graph graph(trial_schema(inputs),
                model.slots.lane_rows > 0 ? model.slots.lane_rows : kTrialRows);
    ops::Scope scope(graph, model.environment, mode == Mode::kTrain);
    scope.set_uses(uses);
    if (mode == Mode::kTrain) {
      lower_training_step(model, scope, output_gradients);
    } else {
      lower_scoring_step(model, scope, mode);
    }
    try {
      refuse_oversized_step(graph, /*fuses=*/true);
    } catch (const InputError& error) {
      throw InputError("{}: {}", model.main.file, error.what());
    }
    uses = scope.uses();
  };
  if (!model.loss.empty()) try_step(Mode::kTrain);
  if (!model.scores.empty()) try_step(Mode::kPredict);
  if (!model.scores.empty() && !model.scores.back().label.empty()) try_step(Mode::kEvaluate);
  if (model.loss.empty() && model.scores.empty()) {
    throw InputError(
        "{}: has no backward, fetch, auc or loss op; set paddle.loss to train it, or paddle.scores "
        "to predict",
        model.main.file);
  }

  const std::set<std::string> needed = ancestry_of(model.main, model.score_variables()).variables;
  std::vector<bool> labels;
  labels.reserve(inputs.size());
  for (const ops::InputSlot& slot : inputs) {
    labels.push_back(!model.scores.empty() && !needed.contains(slot.name));
  }
  return schema_for_uses(model.slots, uses, labels);
}

void refuse_exchanged_scores(const PaddleModel& model) {
  const std::set<int> needed = ancestry_of(model.main, model.score_variables()).ops;
  for (const ops::SourceOp& op : model.main.ops) {
    if (!ops::is_collective(op) || !needed.contains(op.index)) continue;
    throw InputError("{}: the scores need the other ranks, so only a run's data.eval can have them",
                     describe(model.main, op));
  }
}

class PaddleProgram final : public Program {
 public:
  PaddleProgram(const Job& job, PaddleModel model, bool alone)
      : job_(job), alone_(alone), model_(std::move(model)), schema_(schema_by_trial(model_)) {
    if (has_columns(job.data())) read_from_columns(job.data(), model_.slots, schema_);
    if (job.data().has_group()) add_group(job.data(), schema_);
  }

  const BatchSchema& schema() const override { return schema_; }

  void build(Graph& graph, Mode mode) const override {
    ops::Scope scope(graph, model_.environment, mode == Mode::kTrain);
    if (mode != Mode::kTrain) {
      if (alone_) refuse_exchanged_scores(model_);
      lower_scoring_step(model_, scope, mode);
      return;
    }
    lower_training_step(model_, scope, [&](const Gradients& gradients, const auto& parameters) {
      apply_optimizer(job_, gradients, parameters);
    });
  }

  void build_served(Graph& graph) const override {
    refuse_exchanged_scores(model_);
    ops::Scope scope(graph, model_.environment, false, ops::kFloatBits);
    lower_served_step(model_, scope);
  }

  bool dumps_labels() const override {
    const std::set<std::string>& dumped = model_.watched.printed_in_prediction;
    if (dumped.empty()) return false;
    const auto needed = ancestry_of(model_.main, {dumped.begin(), dumped.end()}).variables;
    return std::ranges::any_of(schema_.dense, [&](const DenseField& field) {
      return field.is_label && needed.contains(field.name);
    });
  }

  void require_evaluable() const override { require_scores(model_, Mode::kEvaluate); }

  std::vector<Target> targets() const override {
    if (model_.scores.empty()) return {Target{}};
    const Score& score = model_.scores.back();
    return {{.regression = score.is_numeric, .predicts_logit = score.is_printed_as_logit}};
  }

  std::map<std::string, HostTensor> saved_values() const override {
    return read_saved_values(model_, job_.paddle().params());
  }

  int64_t lane_batch_size() const override { return model_.slots.lane_rows; }

 private:
  Job job_;
  bool alone_;
  PaddleModel model_;
  BatchSchema schema_;
};

}  // namespace

std::unique_ptr<Program> import_paddle(const Job& job, const TrainerSettings& settings, int rank,
                                       int ranks) {
  const PaddleFiles files(job, settings, ranks);
  if (ranks > 0) return std::make_unique<PaddleProgram>(job, files.rank_model(rank), false);
  auto program = std::make_unique<PaddleProgram>(job, files.whole_model(), true);
  // No other process will find the faults of the other ranks' programs.
  for (int other = 1; other < files.programs(); ++other) schema_by_trial(files.rank_model(other));
  return program;
}

void add_paddle_warnings(const Job& job, const TrainerSettings& settings,
                         std::vector<std::string>& warnings) {
  const PaddleModel model = PaddleFiles(job, settings).whole_model();
  if (model.has_optimizer && model.server_updates.empty() &&
      (job.has_optimizer() || job.has_table_optimizer())) {
    warnings.emplace_back("the job's optimizer has no effect, since the program has its own");
  }
  const auto is_half = [](const auto& entry) { return entry.second.is_half; };
  if (std::ranges::any_of(model.main.variables, is_half) && !job.strategy().has_precision()) {
    warnings.emplace_back(
        "the program's 16-bit variables are held in FP32; for 16-bit products, set "
        "strategy.precision to BF16");
  }
  if (model.reported_loss != model.loss && job.strategy().precision() == Strategy::FP16) {
    warnings.emplace_back(
        "strategy.precision FP16 scales a loss that the program has scaled already, so more steps "
        "overflow; use BF16");
  }
  for (const auto& [name, stored] : model.stored.used) {
    if (!stored.growth || stored.spec.role != StateRole::kParameter) continue;
    if (!job.paddle().has_params() || job.has_warm_start()) continue;
    warnings.push_back(
        fmt::format("paddle.params cannot fill {}, which grows, so it starts empty; use warm_start",
                    quote(name)));
  }
  const auto filters = [](const ops::SourceOp& op) {
    const std::string entry = is_lookup(op) ? op.text("entry") : "";
    return entry.starts_with("count_filter_entry") || entry.starts_with("probability_entry");
  };
  if (std::ranges::any_of(model.main.ops, filters) && job.growth().admit_after() == 0) {
    warnings.emplace_back(
        "the lookups' entry has no effect; to admit keys by count, set growth.admit_after");
  }
}

}  // namespace lockstep
