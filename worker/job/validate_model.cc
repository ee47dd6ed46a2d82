#include <fmt/core.h>

#include "proto/job.pb.h"
#include "worker/job/problems.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxEmbeddingDim = 4096;
constexpr int64_t kMaxLayers = 64;

void check_layers(JobProblems& problems, const std::string& field,
                  const google::protobuf::RepeatedField<int32_t>& widths) {
  if (widths.size() > kMaxLayers)
    problems.add(field, fmt::format("has over {} layers.", kMaxLayers));
  for (const int32_t width : widths) problems.check_range(field, width, 1, kMaxWidth);
}

void check_model(JobProblems& problems, const Model& model) {
  if (model.kind_case() == Model::KIND_NOT_SET) {
    problems.add("model", "is empty. Choose a preset, such as model { deepfm {} }.");
  }
  problems.check_range("model.dnn.embedding_dim", model.dnn().embedding_dim(), 1, kMaxEmbeddingDim);
  check_layers(problems, "model.dnn.hidden", model.dnn().hidden());
  problems.check_range("model.deepfm.embedding_dim", model.deepfm().embedding_dim(), 1,
                       kMaxEmbeddingDim);
  check_layers(problems, "model.deepfm.hidden", model.deepfm().hidden());
  problems.check_range("model.dlrm.embedding_dim", model.dlrm().embedding_dim(), 1,
                       kMaxEmbeddingDim);
  check_layers(problems, "model.dlrm.bottom", model.dlrm().bottom());
  check_layers(problems, "model.dlrm.top", model.dlrm().top());
}

void check_optimizer(JobProblems& problems, const std::string& field, const Optimizer& optimizer) {
  if (optimizer.kind_case() == Optimizer::KIND_NOT_SET) {
    problems.add(field, fmt::format("is empty. Choose one, such as {} {{ adam {{}} }}.", field));
  }
  problems.check_not_negative(field + ".sgd.learning_rate", optimizer.sgd().learning_rate());
  const Optimizer::Adagrad& adagrad = optimizer.adagrad();
  problems.check_not_negative(field + ".adagrad.learning_rate", adagrad.learning_rate());
  problems.check_not_negative(field + ".adagrad.initial_accumulator",
                              adagrad.initial_accumulator());
  problems.check_epsilon(field + ".adagrad.epsilon", adagrad.epsilon());
  const Optimizer::Adam& adam = optimizer.adam();
  problems.check_not_negative(field + ".adam.learning_rate", adam.learning_rate());
  problems.check_decay(field + ".adam.beta1", adam.beta1());
  problems.check_decay(field + ".adam.beta2", adam.beta2());
  problems.check_epsilon(field + ".adam.epsilon", adam.epsilon());
}

}  // namespace

void validate_model(const Job& job, JobProblems& problems) {
  if (job.has_model()) check_model(problems, job.model());
  if (job.has_optimizer()) check_optimizer(problems, "optimizer", job.optimizer());
  if (job.has_table_optimizer())
    check_optimizer(problems, "table_optimizer", job.table_optimizer());
}

}  // namespace lockstep
