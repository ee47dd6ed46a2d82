#include "frontends/torch/import.h"

#include <limits>

#include "compiler/nn/row_layers.h"
#include "core/graph.h"
#include "frontends/layers/watched_outputs.h"
#include "frontends/optimizer/job_optimizer.h"
#include "frontends/torch/ops.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

constexpr int kFloatBits = 24;
constexpr int kDoubleBits = 53;

// [rows, n]
Tensor as_matrix(const RowArray& x) {
  return cast(for_each_row(x).reshaped({element_count(x.dims())}), DType::kF32).tensor();
}

Tensor faults_of_rows(const TorchStep::Check& check) {
  return sum(as_matrix(check.faults), {1}, true);
}

void output_refusals(const TorchStep& step) {
  std::map<std::string, Tensor> counts;
  for (const TorchStep::Check& check : step.checks) {
    Tensor& total = counts[check.reason];
    total = total ? total + faults_of_rows(check) : faults_of_rows(check);
  }
  for (const auto& [reason, count] : counts)
    output(std::string(kRefusalPrefix) + reason, sum(count, {0, 1}));
}

class TorchProgram final : public Program {
 public:
  TorchProgram(const Job& job, Watched watched)
      : job_(job), watched_(std::move(watched)), module_(job) {
    job_.mutable_torch()->clear_graph();
    for (const Data::Label& label : job.data().label()) {
      targets_.push_back(
          {label.name(), label.numeric(), !label.numeric() && job.torch().scores_are_logits()});
    }
    if (targets_.empty()) targets_.push_back({.is_item = true});
  }

  const BatchSchema& schema() const override { return module_.schema(); }
  std::vector<Target> targets() const override { return targets_; }
  std::map<std::string, std::string> aliases() const override { return module_.aliases(); }

  void require_evaluable() const override {
    if (!job_.data().label().empty()) return;
    throw InputError("the job has no data.label to evaluate; give from_torch a `label`");
  }

  void build(Graph& graph, Mode mode) const override {
    const Tensors parameters = module_.declare_states(graph);
    const TorchGraph::Step& nodes =
        mode == Mode::kTrain ? module_.graph().training() : module_.graph().scoring();
    const TorchStep step = build_torch_step(module_, nodes, graph, kDoubleBits);
    graph.set_source("loss");
    output_refusals(step);
    std::map<std::string, Tensor> values;
    if (mode == Mode::kEvaluate) require_evaluable();
    if (mode == Mode::kPredict) {
      output(kScoresOutput, values["scores"] = as_matrix(step.value(nodes.scores())));
    } else if (!job_.data().label().empty() && (mode != Mode::kTrain || nodes.has_scores())) {
      const Tensor scores = as_matrix(step.value(nodes.scores()));
      // The scores of a training step are those that its loss compares with the labels.
      if (mode != Mode::kTrain || scores.dim(1) == std::ssize(targets_))
        output(kScoresOutput,
               values["scores"] = mode == Mode::kTrain ? scores : for_metrics(scores));
    }
    if (mode != Mode::kTrain) return output_watched(watched_, graph, mode, values);

    const RowArray& own = step.value(nodes.loss());
    if (own.batched() || element_count(own.dims()) != 1)
      throw InputError("the loss must be one number");
    const Tensor loss = values["loss"] = cast(own.reshaped({}), DType::kF32).tensor();
    output(kLossOutput, loss);
    const Gradients gradients(loss);
    apply_optimizer(job_, gradients, parameters);
    write_buffers(graph, nodes, step);
    output_watched(watched_, graph, mode, values, &gradients);
  }

  void build_served(Graph& graph) const override {
    const TorchGraph::Step& nodes = module_.graph().scoring();
    const TorchStep step = build_torch_step(module_, nodes, graph, kFloatBits);
    Tensor scores = as_matrix(step.value(nodes.scores()));
    for (const TorchStep::Check& check : step.checks)
      scores = select(faults_of_rows(check),
                      constant(graph, std::numeric_limits<double>::quiet_NaN()), scores);
    output(kScoresOutput, scores);
  }

 private:
  // The last column for each label, as a probability unless the label is numeric.
  Tensor for_metrics(Tensor scores) const {
    const int64_t first = scores.dim(1) - std::ssize(targets_);
    if (first < 0) {
      throw InputError("the module gives {} scores for {} labels; let `score` give one for each",
                       scores.dim(1), targets_.size());
    }
    Tensors columns;
    for (int64_t i = 0; i < std::ssize(targets_); ++i) {
      const Tensor score = slice(scores, 1, first + i, first + i + 1);
      columns.push_back(targets_[i].predicts_logit ? map(ScalarOp::kSigmoid, {score}) : score);
    }
    return concat(columns, 1);
  }

  void write_buffers(Graph& graph, const TorchGraph::Step& nodes, const TorchStep& step) const {
    std::set<int> written;
    for (const TorchGraph::Step::Write& write : nodes.write()) {
      if (entry_of(module_.graph().tensor(), write.tensor()).trains() ||
          !written.insert(write.tensor()).second)
        throw InputError("the graph is damaged: it writes a parameter, or a buffer twice");
      assign(module_.tensor(graph, write.tensor()), step.value(write.node()).tensor());
    }
  }

  Job job_;
  Watched watched_;
  TorchModule module_;
  std::vector<Target> targets_;
};

}  // namespace

std::unique_ptr<Program> import_torch(const Job& job, Watched watched) {
  return std::make_unique<TorchProgram>(job, std::move(watched));
}

}  // namespace lockstep
