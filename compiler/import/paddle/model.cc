#include "compiler/import/paddle/model.h"

#include <algorithm>
#include <map>

#include "compiler/import/paddle/data_parallel.h"
#include "compiler/import/paddle/dataflow.h"
#include "compiler/import/paddle/descs.h"
#include "compiler/import/paddle/program_file.h"
#include "compiler/import/paddle/support.h"
#include "core/error.h"
#include "core/suggest.h"

namespace lockstep {
namespace {

using ops::SourceOp;
using ops::SourceProgram;

// Removes the feed or the fetch ops, and returns their variables by column.
std::vector<std::string> take_columns(SourceProgram& main, std::string_view type) {
  std::map<int64_t, std::string> columns;
  for (const SourceOp& op : main.ops) {
    if (op.type != type) continue;
    columns[op.integer("col", std::ssize(columns))] =
        type == "feed" ? op.output("Out") : op.input("X");
  }
  std::erase_if(main.ops, [&](const SourceOp& op) { return op.type == type; });
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const auto& [column, name] : columns) names.push_back(name);
  return names;
}

// Paddle 2.6 declares an auc op's result as an integer.
void correct_auc_types(SourceProgram& main) {
  for (const SourceOp& op : main.ops) {
    const auto result = main.variables.find(op.output("AUC"));
    if (result != main.variables.end()) result->second.type = ops::ElementType::kFloat64;
  }
}

void skip_ops(const paddle::framework::TrainerDesc& trainer, SourceProgram& main) {
  for (const std::string& part : trainer.hogwild_param().skip_ops()) {
    std::erase_if(main.ops, [&](const SourceOp& op) { return op.type.find(part) != op.type.npos; });
  }
}

void check_variable(const SourceProgram& main, std::string_view field, const std::string& name) {
  if (main.find(name) != nullptr) return;
  throw InputError("{}: {} has no variable {}. {}", field, main.file, quote(name),
                   suggest(name, main.variable_names));
}

void choose_loss(const Paddle& options, PaddleModel& model) {
  if (model.backward) model.loss = model.backward->loss;
  if (!options.has_loss()) return;
  check_variable(model.main, "paddle.loss", options.loss());
  if (model.backward && options.loss() != model.loss) {
    throw InputError("paddle.loss: is {}, but the backward ops of {} are for {}; remove the field",
                     quote(options.loss()), model.main.file, quote(model.loss));
  }
  model.loss = options.loss();
}

void choose_scores(const Paddle& options, std::vector<std::string> fetched, PaddleModel& model) {
  if (!options.scores().empty()) fetched.assign(options.scores().begin(), options.scores().end());
  for (const std::string& name : fetched) check_variable(model.main, "paddle.scores", name);
  model.scores = find_scores(model.main, fetched);
  if (!options.has_label()) return;
  check_variable(model.main, "paddle.label", options.label());
  if (!model.scores.empty()) model.scores.back().label = options.label();
}

void choose_watched(const Job& job, PaddleModel& model) {
  model.watched = watched_by(job);
  const Watched& watched = model.watched;
  for (const auto* names : {&watched.printed, &watched.printed_in_prediction, &watched.checked}) {
    require_variables(*names, model.main.variable_names, model.main.file);
  }
}

}  // namespace

std::vector<std::string> PaddleModel::score_variables() const {
  std::vector<std::string> names;
  names.reserve(scores.size());
  for (const Score& score : scores) names.push_back(score.variable);
  return names;
}

PaddleModel read_paddle_model(const Job& job) {
  const Paddle& options = job.paddle();
  PaddleModel model;
  model.main = read_program(options.main_program());
  SourceProgram startup;
  if (options.has_startup_program()) startup = read_program(options.startup_program());

  const std::vector<std::string> fed = take_columns(model.main, "feed");
  const std::vector<std::string> fetched = take_columns(model.main, "fetch");
  model.has_optimizer = std::ranges::any_of(
      model.main.ops, [](const SourceOp& op) { return op.outputs.contains("ParamOut"); });
  const paddle::framework::TrainerDesc trainer = read_trainer_desc(job);
  skip_ops(trainer, model.main);
  correct_auc_types(model.main);
  model.ranks = strip_data_parallel(model.main, startup);
  refuse_unsupported_ops(model.main, startup);
  model.backward = extract_backward(model.main);

  choose_loss(options, model);
  choose_scores(options, fetched, model);
  choose_watched(job, model);
  std::vector<std::string> results = model.score_variables();
  results.push_back(model.loss);
  model.stored =
      stored_variables(options, model.main, startup, ancestry_of(model.main, results).variables);
  model.slots = find_slots(job, model.main, fed);
  for (auto& [name, stored] : model.stored.used) {
    stored.watched = model.watched.printed.contains(name) || model.watched.checked.contains(name);
  }
  model.environment = {model.slots.inputs, model.stored.used, model.slots.lane_rows};
  return model;
}

}  // namespace lockstep
