#include "compiler/import/job_optimizer.h"

#include "compiler/emit.h"
#include "compiler/ops/optimizers.h"
#include "core/error.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

struct Update {
  // The parameter, then the optimizer's slots.
  std::vector<Tensor> states;
  std::vector<Tensor> scalars;
  UpdateRule rule;
};

StateSpec spec_of(Tensor parameter) {
  return parameter.graph->states()[node_of(parameter).as<primitive::State>()->index];
}

Tensor slot(Tensor parameter, const std::string& kind, double first_value = 0) {
  StateSpec spec = spec_of(parameter);
  // A prefix, since a column's name could end in any suffix.
  const std::string prefix = "optimizer/" + kind + "/";
  spec.name.insert(0, prefix);
  for (StatePart& part : spec.parts) part.name.insert(0, prefix);
  spec.role = StateRole::kOptimizer;
  spec.initializer = {.a = first_value};
  return state(*parameter.graph, spec);
}

// 1 - beta^t, in f64 because beta is so near 1.
Tensor bias_correction(Graph& graph, double beta) {
  const Tensor power = map(ScalarOp::kPow, {constant(graph, beta), step_counter(graph) + 1});
  return cast(1 - power, DType::kF32);
}

Update update_of(const Optimizer& optimizer, Tensor parameter) {
  Graph& graph = *parameter.graph;
  Update update{.states = {parameter}};
  switch (optimizer.kind_case()) {
    case Optimizer::kSgd:
      update.scalars = {constant(graph, optimizer.sgd().learning_rate())};
      update.rule = sgd_rule();
      return update;
    case Optimizer::kAdagrad: {
      const Optimizer::Adagrad& adagrad = optimizer.adagrad();
      update.states.push_back(slot(parameter, "squares", adagrad.initial_accumulator()));
      update.scalars = {constant(graph, adagrad.learning_rate())};
      update.rule = adagrad_rule(adagrad.epsilon());
      return update;
    }
    case Optimizer::kAdam: {
      const Optimizer::Adam& adam = optimizer.adam();
      update.states.push_back(slot(parameter, "moment1"));
      update.states.push_back(slot(parameter, "moment2"));
      update.scalars = {constant(graph, adam.learning_rate()), bias_correction(graph, adam.beta1()),
                        bias_correction(graph, adam.beta2())};
      update.rule = adam_rule(adam.beta1(), adam.beta2(), adam.epsilon());
      return update;
    }
    default: break;
  }
  throw InputError("the job names no optimizer; add one, such as `optimizer {{ adam {{}} }}`");
}

}  // namespace

void apply_optimizer(const Job& job, const Gradients& gradients,
                     const std::vector<Tensor>& parameters) {
  for (Tensor parameter : parameters) {
    parameter.graph->set_source("update " + spec_of(parameter).name);
    Tensor dense = gradients.dense(parameter);
    const RowGradient rows = gradients.rows(parameter);
    if (dense) {
      if (!rows.terms.empty()) dense = dense + to_dense(rows);
      const Update update = update_of(job.optimizer(), parameter);
      const std::vector<Tensor> next = update.rule(update.states, dense, update.scalars);
      for (size_t i = 0; i < next.size(); ++i) assign(update.states[i], next[i]);
    } else if (!rows.terms.empty()) {
      const Update update =
          update_of(job.has_table_optimizer() ? job.table_optimizer() : job.optimizer(), parameter);
      update_rows(update.states, rows, update.scalars, update.rule);
    }
  }
}

}  // namespace lockstep
