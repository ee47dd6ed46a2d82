#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "base/message.h"
#include "job/limits.h"
#include "job/problems.h"
#include "job/sequences.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxDepth = 64;
constexpr int64_t kMaxListedLayers = 256;
constexpr int64_t kMaxExperts = 64;
constexpr int64_t kMaxLevels = 8;
constexpr int64_t kMaxMembers = 64;
constexpr int64_t kMaxMilestones = 64;
constexpr size_t kMaxLayerNameBytes = 64;

void check_widths(JobProblems& problems, const std::string& field,
                  const google::protobuf::RepeatedField<int32_t>& widths) {
  if (widths.size() > kMaxDepth) problems.add(field, fmt::format("has over {} layers.", kMaxDepth));
  for (const int32_t width : widths) problems.check_range(field, width, 1, kMaxWidth);
}

void check_share(JobProblems& problems, const std::string& field, double value) {
  if (!(value >= 0 && value <= 1)) {
    problems.add(field, fmt::format("is {}, but must be from 0 to 1.", value));
  }
}

void check_limit(JobProblems& problems, const std::string& field, double value) {
  if (!(value >= std::numeric_limits<float>::min() && value <= std::numeric_limits<float>::max())) {
    problems.add(field, fmt::format("is {}, but must be above 0. Leave it out for none.", value));
  }
}

void check_presets(JobProblems& problems, const Model& model) {
  const auto check = [&](const std::string& preset, int32_t dim, const char* name,
                         const auto& widths) {
    problems.check_range("model." + preset + ".embedding_dim", dim, 1, kMaxEmbeddingDim);
    check_widths(problems, "model." + preset + "." + name, widths);
  };
  check("dnn", model.dnn().embedding_dim(), "hidden", model.dnn().hidden());
  check("wide_deep", model.wide_deep().embedding_dim(), "hidden", model.wide_deep().hidden());
  check("deepfm", model.deepfm().embedding_dim(), "hidden", model.deepfm().hidden());
  check("dcn_v2", model.dcn_v2().embedding_dim(), "hidden", model.dcn_v2().hidden());
  problems.check_range("model.dcn_v2.cross_layers", model.dcn_v2().cross_layers(), 1, kMaxDepth);
  problems.check_range("model.dcn_v2.rank", model.dcn_v2().rank(), 0, kMaxWidth);
  check("dlrm", model.dlrm().embedding_dim(), "top", model.dlrm().top());
  check_widths(problems, "model.dlrm.bottom", model.dlrm().bottom());
  check("mmoe", model.mmoe().embedding_dim(), "expert", model.mmoe().expert());
  check_widths(problems, "model.mmoe.tower", model.mmoe().tower());
  problems.check_range("model.mmoe.experts", model.mmoe().experts(), 1, kMaxExperts);
  check("esmm", model.esmm().embedding_dim(), "hidden", model.esmm().hidden());
  const Model::Ple& ple = model.ple();
  check("ple", ple.embedding_dim(), "expert", ple.expert());
  check_widths(problems, "model.ple.tower", ple.tower());
  problems.check_range("model.ple.levels", ple.levels(), 1, kMaxLevels);
  problems.check_range("model.ple.shared_experts", ple.shared_experts(), 1, kMaxExperts);
  problems.check_range("model.ple.task_experts", ple.task_experts(), 1, kMaxExperts);
}

// A name becomes the first part of saved tensors' names.
void check_layer_name(JobProblems& problems, const std::string& field, const std::string& name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (name.empty() || name.size() > kMaxLayerNameBytes || !std::ranges::all_of(name, is_plain)) {
    problems.add(field, fmt::format("is {}, but must be 1 to {} letters, digits and underscores.",
                                    quote(name), kMaxLayerNameBytes));
  } else if (name == "optimizer" || name == "lockstep" || name == "loss" || name == "scores") {
    problems.add(field, fmt::format("is {}, which is reserved. Choose another.", quote(name)));
  }
}

// Whether layers fit each other is found when they are built.
void check_layer(JobProblems& problems, const std::string& field, const Layer& layer) {
  if (layer.kind_case() == Layer::KIND_NOT_SET) {
    problems.add(field, "has no kind. Give it one, such as linear { width: 1 }.");
  }
  if (layer.has_name()) check_layer_name(problems, field + ".name", layer.name());
  if (layer.input_size() > kMaxListedLayers) {
    problems.add(field + ".input", fmt::format("has over {} names.", kMaxListedLayers));
  }
  problems.check_decay(field + ".dropout", layer.dropout());
  problems.check_range(field + ".embedding.dim", layer.embedding().dim(), 1, kMaxEmbeddingDim);
  problems.check_not_negative(field + ".embedding.deviation", layer.embedding().deviation());
  if (layer.has_linear()) {
    problems.check_range(field + ".linear.width", layer.linear().width(), 1, kMaxWidth);
  }
  if (layer.has_mlp() && layer.mlp().hidden().empty()) {
    problems.add(field + ".mlp", "has no widths. Give some, such as hidden: [64, 32].");
  }
  check_widths(problems, field + ".mlp.hidden", layer.mlp().hidden());
  problems.check_range(field + ".cross.layers", layer.cross().layers(), 1, kMaxDepth);
  problems.check_range(field + ".cross.rank", layer.cross().rank(), 0, kMaxWidth);
  problems.check_epsilon(field + ".layer_norm.epsilon", layer.layer_norm().epsilon());
  problems.check_epsilon(field + ".batch_norm.epsilon", layer.batch_norm().epsilon());
  check_share(problems, field + ".batch_norm.momentum", layer.batch_norm().momentum());
}

void check_model(JobProblems& problems, const Model& model, const Data& data) {
  const int labels = data.label_size();
  const bool has_preset = model.kind_case() != Model::KIND_NOT_SET;
  if (!has_preset && model.layer().empty()) {
    problems.add("model", "is empty. Choose a preset, such as model { deepfm {} }.");
  } else if (has_preset && !model.layer().empty()) {
    problems.add("model", "has both a preset and layers. Keep one or the other.");
  }
  check_presets(problems, model);
  if (model.layer_size() > kMaxListedLayers) {
    problems.add("model.layer", fmt::format("is given over {} times.", kMaxListedLayers));
  } else {
    for (int i = 0; i < model.layer_size(); ++i) {
      check_layer(problems, fmt::format("model.layer[{}]", i), model.layer(i));
    }
  }
  if (model.has_esmm() &&
      (labels < 2 || std::ranges::any_of(data.label(), &Data::Label::numeric))) {
    problems.add("model.esmm",
                 "needs two binary labels or more, in the order of the funnel: a click, and then a "
                 "conversion.");
  }
  problems.check_decay("model.dropout", model.dropout());
  problems.check_decay("model.embedding_dropout", model.embedding_dropout());
  problems.check_range("model.ensemble", model.ensemble(), 1, kMaxMembers);
  for (const double weight : model.loss_weight()) {
    problems.check_not_negative("model.loss_weight", weight);
  }
  if (!model.loss_weight().empty() && model.loss_weight_size() != labels) {
    problems.add("model.loss_weight",
                 fmt::format("has {} values, but needs {}: one for each label.",
                             model.loss_weight_size(), labels));
  }
}

void check_schedule(JobProblems& problems, const std::string& field, const RateSchedule& schedule) {
  const auto check = [&](const std::string& decay, int64_t steps, const char* name, double factor) {
    problems.check_range(field + decay + ".steps", steps, 1, kUnlimited);
    check_share(problems, field + decay + name, factor);
  };
  problems.check_range(field + ".warmup_steps", schedule.warmup_steps(), 0, kUnlimited);
  if (schedule.has_linear()) {
    check(".linear", schedule.linear().steps(), ".final_factor", schedule.linear().final_factor());
  }
  if (schedule.has_cosine()) {
    check(".cosine", schedule.cosine().steps(), ".final_factor", schedule.cosine().final_factor());
  }
  if (schedule.has_exponential()) {
    const RateSchedule::Exponential& curve = schedule.exponential();
    check(".exponential", curve.steps(), ".factor", curve.factor());
    if (!curve.has_factor()) problems.add(field + ".exponential", "needs a factor, such as 0.5.");
  }
  if (!schedule.has_milestones()) return;
  const auto& steps = schedule.milestones().steps();
  if (steps.empty() || steps.size() > kMaxMilestones) {
    problems.add(field + ".milestones", fmt::format("needs 1 to {} steps.", kMaxMilestones));
  } else {
    check(".milestones", std::ranges::min(steps), ".factor", schedule.milestones().factor());
  }
}

void check_optimizer(JobProblems& problems, const std::string& field, const Optimizer& optimizer) {
  if (optimizer.kind_case() == Optimizer::KIND_NOT_SET) {
    problems.add(field, fmt::format("names none. Choose one, such as {} {{ adam {{}} }}.", field));
  }
  const auto check_rates = [&](const std::string& name, const auto& kind) {
    problems.check_not_negative(field + name + ".learning_rate", kind.learning_rate());
    problems.check_not_negative(field + name + ".weight_decay", kind.weight_decay());
  };
  const auto check_adam = [&](const std::string& name, const auto& adam) {
    check_rates(name, adam);
    problems.check_decay(field + name + ".beta1", adam.beta1());
    problems.check_decay(field + name + ".beta2", adam.beta2());
    problems.check_epsilon(field + name + ".epsilon", adam.epsilon());
  };
  check_rates(".sgd", optimizer.sgd());
  check_rates(".momentum", optimizer.momentum());
  problems.check_decay(field + ".momentum.momentum", optimizer.momentum().momentum());
  const Optimizer::Adagrad& adagrad = optimizer.adagrad();
  check_rates(".adagrad", adagrad);
  problems.check_not_negative(field + ".adagrad.initial_accumulator",
                              adagrad.initial_accumulator());
  problems.check_epsilon(field + ".adagrad.epsilon", adagrad.epsilon());
  const Optimizer::RowwiseAdagrad& rowwise = optimizer.rowwise_adagrad();
  problems.check_not_negative(field + ".rowwise_adagrad.learning_rate", rowwise.learning_rate());
  problems.check_not_negative(field + ".rowwise_adagrad.initial_accumulator",
                              rowwise.initial_accumulator());
  problems.check_epsilon(field + ".rowwise_adagrad.epsilon", rowwise.epsilon());
  if (optimizer.has_rowwise_adagrad() &&
      (optimizer.has_clip_norm() || optimizer.has_clip_value())) {
    problems.add(field + ".rowwise_adagrad",
                 "cannot clip its gradients. Drop the clipping, or use adagrad.");
  }
  check_adam(".adam", optimizer.adam());
  check_adam(".adamw", optimizer.adamw());
  const Optimizer::Ftrl& ftrl = optimizer.ftrl();
  problems.check_not_negative(field + ".ftrl.learning_rate", ftrl.learning_rate());
  problems.check_not_negative(field + ".ftrl.beta", ftrl.beta());
  problems.check_not_negative(field + ".ftrl.l1", ftrl.l1());
  problems.check_not_negative(field + ".ftrl.l2", ftrl.l2());
  check_schedule(problems, field + ".schedule", optimizer.schedule());
  if (optimizer.has_clip_norm()) check_limit(problems, field + ".clip_norm", optimizer.clip_norm());
  if (optimizer.has_clip_value()) {
    check_limit(problems, field + ".clip_value", optimizer.clip_value());
  }
}

}  // namespace

void validate_model(const Job& job, JobProblems& problems) {
  if (job.has_model()) check_model(problems, job.model(), job.data());
  validate_sequences(job, problems);
  if (job.has_optimizer()) check_optimizer(problems, "optimizer", job.optimizer());
  if (job.has_table_optimizer()) {
    check_optimizer(problems, "table_optimizer", job.table_optimizer());
  }
}

}  // namespace lockstep
