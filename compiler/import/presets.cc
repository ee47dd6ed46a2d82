// Each preset gives logits, [rows, 1].
#include "compiler/import/presets.h"

#include "compiler/import/job_optimizer.h"
#include "compiler/import/job_schema.h"
#include "compiler/import/layers.h"
#include "core/error.h"
#include "core/graph.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

constexpr Initializer kZeros{};
constexpr Initializer kSmall{Initializer::Kind::kNormal, 0, 0.01};

std::vector<int64_t> widths(const google::protobuf::RepeatedField<int32_t>& field) {
  return {field.begin(), field.end()};
}

Tensor row_sum(Tensor x) { return sum(flatten(x), {1}, true); }
Tensor plus(Tensor a, Tensor b) { return a && b ? a + b : (a ? a : b); }

Tensor logistic_regression(Layers& layers) {
  Tensor logit;
  if (const Tensor weights = layers.embeddings(1, kZeros)) logit = row_sum(weights);
  if (const Tensor dense = layers.dense_values()) {
    logit = plus(logit, row_sum(dense * layers.parameter("dense/weight", {dense.dim(1)}, kZeros)));
  }
  return logit + layers.parameter("bias", {1}, kZeros);
}

Tensor dnn(Layers& layers, const Model::Dnn& model) {
  const Tensor embedded = flatten(layers.embeddings(model.embedding_dim(), kSmall));
  const Tensor x = join({embedded, layers.dense_values()});
  return layers.linear("output", layers.tower("hidden", x, widths(model.hidden())), 1);
}

// Column 0 of a table's row is its first-order weight, and the rest are its factors. Each dense
// value scales a weight and factors of its own.
Tensor deepfm(Graph& graph, Layers& layers, const Model::DeepFm& model) {
  const int64_t dim = model.embedding_dim();
  Tensor first_order;
  std::vector<Tensor> factors;
  if (const Tensor rows = layers.embeddings(1 + dim, kSmall)) {
    first_order = row_sum(slice(rows, 2, 0, 1));
    factors.push_back(slice(rows, 2, 1, 1 + dim));
  }
  graph.set_source("fm");
  if (const Tensor dense = layers.dense_values()) {
    const int64_t count = dense.dim(1);
    first_order =
        plus(first_order, row_sum(dense * layers.parameter("dense/weight", {count}, kSmall)));
    factors.push_back(reshape(dense, {-1, count, 1}) *
                      layers.parameter("dense/factors", {count, dim}, kSmall));
  }
  const Tensor v = join(factors);
  const Tensor total = sum(v, {1});
  const Tensor fm = first_order + 0.5 * row_sum(total * total - sum(v * v, {1}));
  return fm +
         layers.linear("output", layers.tower("hidden", flatten(v), widths(model.hidden())), 1);
}

Tensor dlrm(Graph& graph, Layers& layers, const Model::Dlrm& model) {
  const int64_t dim = model.embedding_dim();
  Tensor bottom = layers.dense_values();
  if (bottom) {
    std::vector<int64_t> bottom_widths = widths(model.bottom());
    bottom_widths.push_back(dim);
    bottom = layers.tower("bottom", bottom, bottom_widths);
  }
  const Tensor rows = layers.embeddings(dim, kSmall);
  graph.set_source("dots");
  const Tensor v = join({bottom ? reshape(bottom, {-1, 1, dim}) : bottom, rows});
  const int64_t count = v.dim(1);
  const Tensor dots = flatten(matmul(v, v, false, true));
  std::vector<Tensor> features{bottom};
  for (int64_t i = 1; i < count; ++i) features.push_back(slice(dots, 1, i * count, i * count + i));
  if (!bottom && count == 1) {
    throw InputError(
        "model.dlrm needs a dense field or two sparse ones; add one, or use model.dnn");
  }
  return layers.linear("output", layers.tower("top", join(features), widths(model.top())), 1);
}

class Preset final : public Program {
 public:
  explicit Preset(const Job& job) : job_(job), schema_(schema_from_job(job)) {}

  const BatchSchema& schema() const override { return schema_; }

  void build(Graph& graph, Mode mode) const override {
    Layers layers(graph);
    const Tensor logit = logits(graph, layers);
    graph.set_source("loss");
    const Tensor label = dense_input(graph, 0) > 0;
    if (mode != Mode::kTrain) {
      output(kScoresOutput, map(ScalarOp::kSigmoid, {logit}));
      if (mode == Mode::kEvaluate) output(kLabelsOutput, label);
      return;
    }
    const Tensor loss = mean(map(ScalarOp::kSoftplus, {logit}) - label * logit, {0, 1});
    output(kLossOutput, loss);
    apply_optimizer(job_, Gradients(loss), layers.parameters());
  }

 private:
  Tensor logits(Graph& graph, Layers& layers) const {
    const Model& model = job_.model();
    switch (model.kind_case()) {
      case Model::kLinear: return logistic_regression(layers);
      case Model::kDnn: return dnn(layers, model.dnn());
      case Model::kDeepfm: return deepfm(graph, layers, model.deepfm());
      case Model::kDlrm: return dlrm(graph, layers, model.dlrm());
      default: break;
    }
    throw_bug("a resolved job names a model");
  }

  Job job_;
  BatchSchema schema_;
};

}  // namespace

std::unique_ptr<Program> import_preset(const Job& job) { return std::make_unique<Preset>(job); }

}  // namespace lockstep
