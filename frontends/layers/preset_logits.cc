#include <string>
#include <vector>

#include "base/error.h"
#include "core/graph.h"
#include "frontends/layers/encoders.h"
#include "frontends/layers/layers.h"
#include "proto/model.pb.h"

namespace lockstep {
namespace {

constexpr Initializer kZeros{};
constexpr Initializer kSmall{Initializer::Kind::kNormal, 0, 0.01};

using Widths = google::protobuf::RepeatedField<int32_t>;

std::vector<int64_t> widths(const Widths& field) { return {field.begin(), field.end()}; }

Tensor plus(Tensor a, Tensor b) { return a && b ? a + b : (a ? a : b); }

// The logit of the product of two probabilities, from theirs: -log(e^-a + e^-b + e^(-a-b)).
Tensor logit_of_both(Tensor a, Tensor b) {
  const Tensor terms = join({-a, -b, -(a + b)});
  const Tensor largest = stop_gradient(reduce(Reduction::kMax, terms, {1}, true));
  return -(largest + logarithm(row_sum(map(ScalarOp::kExp, {terms - largest}))));
}

class Presets {
 public:
  Presets(Layers& layers, int64_t targets) : layers_(layers), targets_(targets) {}

  Tensor linear() {
    const Tensor logits = first_order(embeddings(targets_, kZeros), kZeros);
    return logits + layers_.parameter("bias", {targets_}, kZeros);
  }

  Tensor dnn(const Model::Dnn& model) {
    return head("hidden", features(model.embedding_dim()), widths(model.hidden()));
  }

  Tensor wide_deep(const Model::WideDeep& model) {
    const Tensor rows = embeddings(targets_ + model.embedding_dim(), kSmall);
    const Tensor wide = first_order(rows, kSmall);
    const Tensor x = join({flatten(after_first_order(rows)), dense_values()});
    return wide + head("hidden", x, widths(model.hidden()));
  }

  // Each dense value scales factors of its own.
  Tensor deepfm(const Model::DeepFm& model) {
    const int64_t dim = model.embedding_dim();
    const Tensor rows = embeddings(targets_ + dim, kSmall);
    layers_.graph().set_source("fm");
    const Tensor wide = first_order(rows, kSmall);
    Tensors factors{after_first_order(rows)};
    if (const Tensor dense = dense_values()) {
      factors.push_back(reshape(dense, {-1, dense.dim(1), 1}) *
                        layers_.parameter("dense/factors", {dense.dim(1), dim}, kSmall));
    }
    const Tensor vectors = join(factors);
    const Tensor fm = wide + factorization_machine(vectors);
    return fm + head("hidden", flatten(vectors), widths(model.hidden()));
  }

  Tensor dcn_v2(const Model::DcnV2& model) {
    const Tensor x = features(model.embedding_dim());
    const Tensor crossed = layers_.cross("cross", x, model.cross_layers(), model.rank());
    if (model.stacked()) return head("hidden", crossed, widths(model.hidden()));
    const Tensor deep = layers_.tower("hidden", x, widths(model.hidden()));
    return layers_.linear("output", join({crossed, deep}), targets_);
  }

  Tensor dlrm(const Model::Dlrm& model) {
    Tensor bottom = dense_values();
    if (bottom) {
      std::vector<int64_t> bottom_widths = widths(model.bottom());
      bottom_widths.push_back(model.embedding_dim());
      bottom = layers_.tower("bottom", bottom, bottom_widths);
    }
    const Tensor rows = embeddings(model.embedding_dim(), kSmall);
    layers_.graph().set_source("dots");
    Tensors pieces = pairwise_dots(join({as_vectors(bottom), rows}));
    if (!bottom && pieces.empty()) {
      throw InputError(
          "model.dlrm needs a dense field or two sparse ones; add one, or use model.dnn");
    }
    pieces.insert(pieces.begin(), bottom);
    return head("top", join(pieces), widths(model.top()));
  }

  Tensor mmoe(const Model::Mmoe& model) {
    const Tensor x = features(model.embedding_dim());
    const Tensor all = experts("", x, model.experts(), model.expert());
    Tensors logits(targets_);
    for (size_t i = 0; i < logits.size(); ++i) {
      const std::string task = fmt::format("task{}/", i);
      logits[i] = task_head(task, gated(task, x, all), model.tower());
    }
    return join(logits);
  }

  Tensor esmm(const Model::Esmm& model) {
    const Tensor x = features(model.embedding_dim());
    Tensors logits(targets_);
    for (size_t i = 0; i < logits.size(); ++i) {
      logits[i] = task_head(fmt::format("task{}/", i), x, model.hidden());
      if (i > 0) logits[i] = logit_of_both(logits[i - 1], logits[i]);
    }
    return join(logits);
  }

  Tensor ple(const Model::Ple& model) {
    Tensor shared = features(model.embedding_dim());
    Tensors tasks(targets_, shared);
    for (int depth = 0; depth < model.levels(); ++depth) {
      const std::string level = fmt::format("level{}/", depth);
      const Tensor common =
          experts(level + "shared/", shared, model.shared_experts(), model.expert());
      Tensors all;
      for (size_t i = 0; i < tasks.size(); ++i) {
        const std::string task = fmt::format("{}task{}/", level, i);
        all.push_back(experts(task, tasks[i], model.task_experts(), model.expert()));
        tasks[i] = gated(task, tasks[i], join({all.back(), common}));
      }
      all.push_back(common);
      if (depth + 1 < model.levels()) shared = gated(level + "shared/", shared, join(all));
    }
    for (size_t i = 0; i < tasks.size(); ++i) {
      tasks[i] = task_head(fmt::format("task{}/", i), tasks[i], model.tower());
    }
    return join(tasks);
  }

  Tensor din(const Model::Din& model) try {
    Layer::TargetAttention attention;
    *attention.mutable_hidden() = model.attention();
    attention.set_activation(model.activation());
    Embedded inputs(layers_, "embedding", layers_.slots(), model.embedding_dim(), kSmall);
    const Tensor history = inputs.of_sequences(model.history());
    const Tensor candidate = inputs.of_slots(model.candidate());
    const Tensor interest = layers_.named_values()["interest"] =
        target_attention(layers_, "attention", history, candidate, attention);
    const Tensor x = join({interest, interest * candidate,
                           flatten(inputs.vectors(layers_.sequences())), dense_values()});
    return layers_.linear(
        "output", layers_.tower("hidden", x, widths(model.hidden()), model.activation()), targets_);
  } catch (const InputError& error) {
    throw InputError("model.din: {}", error.what());
  }

 private:
  Tensor dense_values() { return layers_.dense_values(layers_.dense_fields()); }

  Tensor embeddings(int64_t width, const Initializer& initializer) {
    return Embedded(layers_, "embedding", layers_.slots(), width, initializer)
        .vectors(layers_.sequences());
  }

  Tensor features(int64_t embedding_dim) {
    return join({flatten(embeddings(embedding_dim, kSmall)), dense_values()});
  }

  // A table's row opens with one weight for each target, and each dense value has as many.
  Tensor first_order(Tensor rows, const Initializer& initializer) {
    Tensor logits;
    if (rows) {
      const Tensor weights = slice(rows, 2, 0, targets_);
      logits = targets_ == 1 ? row_sum(weights) : sum(weights, {1});
    }
    const Tensor dense = dense_values();
    if (!dense) return logits;
    const Dims dims = targets_ == 1 ? Dims{dense.dim(1)} : Dims{dense.dim(1), targets_};
    const Tensor weights = layers_.parameter("dense/weight", dims, initializer);
    return plus(logits, targets_ == 1 ? row_sum(dense * weights) : matmul(dense, weights));
  }

  Tensor after_first_order(Tensor rows) const {
    return rows ? slice(rows, 2, targets_, rows.dim(2)) : rows;
  }

  Tensor head(const std::string& name, Tensor x, const std::vector<int64_t>& hidden) {
    return layers_.linear("output", layers_.tower(name, x, hidden), targets_);
  }

  Tensor task_head(const std::string& task, Tensor x, const Widths& hidden) {
    return layers_.linear(task + "output", layers_.tower(task + "hidden", x, widths(hidden)), 1);
  }

  // Vectors: one for each expert.
  Tensor experts(const std::string& prefix, Tensor x, int count, const Widths& hidden) {
    Tensors outputs(count);
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = layers_.tower(fmt::format("{}expert{}/hidden", prefix, i), x, widths(hidden));
    }
    return reshape(join(outputs), {x.dim(0), count, -1});
  }

  Tensor gated(const std::string& prefix, Tensor x, Tensor vectors) {
    return mixture(softmax(layers_.linear(prefix + "gate", x, vectors.dim(1)), -1), vectors);
  }

  Layers& layers_;
  int64_t targets_;
};

}  // namespace

Tensor logits_of_preset(const Model& model, Layers& layers, int64_t targets) {
  Presets presets(layers, targets);
  switch (model.kind_case()) {
    case Model::kLinear: return presets.linear();
    case Model::kDnn: return presets.dnn(model.dnn());
    case Model::kWideDeep: return presets.wide_deep(model.wide_deep());
    case Model::kDeepfm: return presets.deepfm(model.deepfm());
    case Model::kDcnV2: return presets.dcn_v2(model.dcn_v2());
    case Model::kDlrm: return presets.dlrm(model.dlrm());
    case Model::kMmoe: return presets.mmoe(model.mmoe());
    case Model::kEsmm: return presets.esmm(model.esmm());
    case Model::kPle: return presets.ple(model.ple());
    case Model::kDin: return presets.din(model.din());
    case Model::kSasrec:
    case Model::kHstu:
    case Model::kTwoTower:
    case Model::KIND_NOT_SET: break;
  }
  throw_bug("a resolved job names a model, and score_items builds those that rank");
}

}  // namespace lockstep
