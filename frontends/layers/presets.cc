#include "frontends/layers/presets.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <numeric>

#include "base/error.h"
#include "core/graph.h"
#include "frontends/layers/layer_output.h"
#include "frontends/layers/layers.h"
#include "frontends/layers/retrieval.h"
#include "frontends/layers/watched_outputs.h"
#include "frontends/optimizer/job_optimizer.h"
#include "job/defaults.h"
#include "job/frozen.h"
#include "job/rules.h"
#include "job/schema.h"
#include "job/sequences.h"
#include "job/watched.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

// For finding a model's faults before it is compiled. Any number will do, since only shapes matter.
constexpr int64_t kTrialRows = 2;

Tensor is_known(Tensor label) { return map(ScalarOp::kIsFinite, {label}); }

Tensor average(const Tensors& terms) {
  if (terms.size() == 1) return terms.front();
  return std::accumulate(terms.begin() + 1, terms.end(), terms.front()) /
         static_cast<double>(terms.size());
}

std::vector<std::string> saved_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const StateSpec& spec : graph.states()) {
    if (spec.parts.empty()) names.push_back(spec.name);
    for (const StatePart& part : spec.parts) names.push_back(part.name);
  }
  return names;
}

class Preset final : public Program {
 public:
  Preset(const Job& job, Watched watched)
      : job_(job), watched_(std::move(watched)), schema_(schema_from_job(job)) {
    fill_model_defaults(*job_.mutable_model());
    for (const Data::Label& label : job.data().label()) {
      targets_.push_back({label.name(), label.numeric()});
    }
    if (targets_.empty()) targets_.push_back({.is_item = true});
    Graph graph(schema_, kTrialRows);
    Layers layers(graph, false, job_);
    forward(layers);
    require_frozen_tensors(job_, saved_names(graph));
  }

  const BatchSchema& schema() const override { return schema_; }
  std::vector<Target> targets() const override { return targets_; }

  bool dumps_labels() const override {
    const std::set<std::string>& dumped = watched_.printed_in_prediction;
    return std::ranges::any_of(schema_.dense, [&](const DenseField& field) {
      return (field.is_label || field.is_weight) && dumped.contains(field.name);
    });
  }

  void require_evaluable() const override {
    if (has_labels() || job_.data().has_items()) return;
    throw InputError("a model without labels is evaluated by ranking a catalogue; set data.items");
  }

  std::optional<Retrieval> retrieval() const override {
    return ranks_items(job_.model()) ? std::optional(retrieval_of(job_.model(), schema_))
                                     : std::nullopt;
  }

  std::unique_ptr<Program> up_to_layer(const std::string& name) const override {
    auto part = std::make_unique<Preset>(job_, Watched{});
    part->layer_ = name;

    if (name == Retrieval::kItemLayer && retrieval()) {
      // A row names one item, as the catalogue's rows do.
      SparseField& item = part->schema_.sparse[retrieval()->item];
      item.ragged = false;
      item.max_length = 0;
      item.parallel_to.clear();
    }
    Graph graph(part->schema_, kTrialRows);
    part->build(graph, Mode::kPredict);
    part->schema_ = fields_read_by(graph);
    return part;
  }

  void build(Graph& graph, Mode mode) const override {
    Layers layers(graph, mode == Mode::kTrain, job_);
    const auto [members, softmax_loss] = forward(layers);
    graph.set_source("loss");
    std::map<std::string, Tensor>& values = layers.named_values();
    if (members.front()) {
      values["logits"] = average(members);
      values["scores"] = scores_of(values["logits"]);
    }
    if (layer_) return keep_only_layer(graph, values, *layer_);
    const Tensors labels = has_labels() ? labels_of(graph) : Tensors{};
    if (has_labels() || mode == Mode::kPredict) output(kScoresOutput, values["scores"]);
    if (has_labels() && mode != Mode::kPredict) output(kLabelsOutput, join(labels));
    if (softmax_loss && mode == Mode::kEvaluate)
      output(kQueriesOutput, values.at(Retrieval::kUserLayer));
    if (mode != Mode::kTrain) return output_watched(watched_, graph, mode, values);
    const Tensor loss = values["loss"] =
        has_labels() ? average(map_each(members, [&](Tensor own) { return loss_of(own, labels); }))
                     : softmax_loss(weights_of(graph));
    output(kLossOutput, loss);
    const Gradients gradients(loss);
    apply_optimizer(job_, gradients, layers.parameters());
    output_watched(watched_, graph, mode, values, &gradients);
  }

 private:
  struct Forward {
    // The logits of each member of the ensemble. A layer of a next-item model needs none.
    Tensors members;
    std::function<Tensor(Tensor)> softmax_loss;
  };

  bool has_labels() const { return !targets_.front().is_item; }

  Forward forward(Layers& layers) const {
    if (!ranks_items(job_.model())) return {logits_of_members(layers)};
    const auto [logits, loss] = score_items(layers, !layer_);
    if (!has_labels()) return {{logits}, loss};
    return {{in_units_of_labels(logits + layers.parameter("bias", {1}, {}))}, loss};
  }

  Tensor scores_of(Tensor logits) const {
    Tensors scores;
    for (int target = 0; target < std::ssize(targets_); ++target) {
      const Tensor logit = slice(logits, 1, target, target + 1);
      const bool is_value = targets_[target].regression || targets_[target].is_item;
      scores.push_back(is_value ? logit : map(ScalarOp::kSigmoid, {logit}));
    }
    return join(scores);
  }

  // A null tensor if rows have none.
  Tensor weights_of(Graph& graph) const {
    const auto field = std::ranges::find_if(schema_.dense, &DenseField::is_weight);
    return field == schema_.dense.end()
               ? Tensor{}
               : dense_input(graph, static_cast<int>(field - schema_.dense.begin()));
  }

  Tensors logits_of_members(Layers& layers) const {
    Tensors members;
    for (int member = 0; member < job_.model().ensemble(); ++member) {
      layers.begin_member(member);
      members.push_back(in_units_of_labels(logits_of(layers)));
    }
    return members;
  }

  // Saved with the model and never trained, so a warm start keeps the values that it learnt with.
  static Tensor saved_constant(Graph& graph, const std::string& name, double value) {
    return state(graph, {name, {DType::kF32, {1}}, StateRole::kParameter, {.a = value}});
  }

  Tensor unit_of_label(Graph& graph, int target) const {
    const Data::Label& label = job_.data().label(target);
    return label.has_stddev()
               ? saved_constant(graph, fmt::format("label{}/scale", target), label.stddev())
               : Tensor{};
  }

  Tensor in_units_of_labels(Tensor outputs) const {
    const auto is_described = [](const auto& it) { return it.has_mean() || it.has_stddev(); };
    // ESMM's scores are products of probabilities, which a shift would break.
    if (job_.model().has_esmm() || std::ranges::none_of(job_.data().label(), is_described)) {
      return outputs;
    }
    Graph& graph = *outputs.graph;
    Tensors logits;
    for (int target = 0; target < std::ssize(targets_); ++target) {
      const Data::Label& label = job_.data().label(target);
      Tensor logit = slice(outputs, 1, target, target + 1);
      if (const Tensor unit = unit_of_label(graph, target)) logit = logit * unit;
      if (label.has_mean()) {
        const double mean = label.mean();
        logit = logit + saved_constant(graph, label_shift_name(target),
                                       label.numeric() ? mean : std::log(mean / (1 - mean)));
      }
      logits.push_back(logit);
    }
    return join(logits);
  }

  // NaN where a row lacks one.
  Tensors labels_of(Graph& graph) const {
    Tensors labels;
    for (int target = 0; target < std::ssize(targets_); ++target) {
      Tensor label = dense_input(graph, target);
      if (job_.model().has_esmm() && target > 0) {
        // No click means no conversion, though logs often leave that cell empty.
        const Tensor implied = select(equals(labels.back(), 0), labels.back(), label);
        label = select(is_known(label), label, implied);
      }
      labels.push_back(label);
    }
    return labels;
  }

  Tensor logits_of(Layers& layers) const {
    const Model& model = job_.model();
    if (model.layer().empty()) return logits_of_preset(model, layers, std::ssize(targets_));
    std::vector<bool> is_binary;
    for (const Target& target : targets_) {
      // Under the first rules, whatever the last layer gives is the logit.
      is_binary.push_back(!target.regression && !has_first_rules(job_.data()));
    }
    return logits_of_layer_list(model, layers, is_binary);
  }

  Tensor loss_of(Tensor logits, const Tensors& labels) const {
    Tensor total;
    for (int target = 0; target < std::ssize(targets_); ++target) {
      const Tensor logit = slice(logits, 1, target, target + 1);
      // A NaN would reach the gradient even through a term that is left out.
      const Tensor known = targets_.size() > 1 ? is_known(labels[target]) : Tensor{};
      const Tensor label = known ? or_zero(known, labels[target]) : labels[target];
      const Tensor unit = unit_of_label(*logits.graph, target);
      Tensor loss = !targets_[target].regression ? sigmoid_cross_entropy(logit, label)
                    : unit                       ? squared_error(logit / unit, label / unit)
                                                 : squared_error(logit, label);
      if (known) loss = or_zero(known, loss);
      if (!job_.model().loss_weight().empty()) loss = loss * job_.model().loss_weight(target);
      total = total ? total + loss : loss;
    }
    if (const Tensor weights = weights_of(*total.graph)) total = total * weights;
    return mean(total, {0, 1});
  }

  Job job_;
  Watched watched_;
  BatchSchema schema_;
  std::vector<Target> targets_;
  // See up_to_layer.
  std::optional<std::string> layer_;
};

}  // namespace

void add_idle_model_fields(const Job& job, std::vector<std::string>& warnings) {
  const Model& model = job.model();
  const Data& data = job.data();
  const bool lists = !model.layer().empty();
  if ((model.dropout() > 0 || model.batch_norm()) &&
      (lists ? std::ranges::none_of(model.layer(),
                                    [](const Layer& layer) {
                                      return layer.has_mlp() || layer.has_self_attention() ||
                                             layer.has_hstu();
                                    })
             : model.has_linear())) {
    warnings.push_back(
        fmt::format("model.{} has no effect, since the model has no hidden ReLU layers",
                    model.batch_norm() ? "batch_norm" : "dropout"));
  }
  const bool has_tables =
      lists ? std::ranges::any_of(
                  model.layer(),
                  [](const Layer& layer) { return layer.has_embedding() || layer.has_sequence(); })
            : data.sparse_size() + data.cross_size() + data.sequence_size() > 0 ||
                  !derived_inputs(data).empty();
  if (job.has_table_optimizer() && !has_tables) {
    warnings.emplace_back("table_optimizer has no effect, since the model has no tables");
  }
}

std::unique_ptr<Program> import_preset(const Job& job, Watched watched) {
  return std::make_unique<Preset>(job, std::move(watched));
}

std::string label_shift_name(int label) { return fmt::format("label{}/shift", label); }

// A table is named LAYER/INPUT, or in a tower SIDE/embedding/INPUT.
bool is_table_of(std::string_view table, const SparseField& field) {
  const std::string_view input = table.substr(table.find('/') + 1);
  if (!field.table.empty()) return input == field.table;
  return input == field.name || input == "embedding/" + field.name;
}

}  // namespace lockstep
