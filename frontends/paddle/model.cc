#include "frontends/paddle/model.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/suggest.h"
#include "frontends/paddle/dataflow.h"
#include "frontends/paddle/lookup_tables.h"
#include "frontends/paddle/op_table.h"
#include "frontends/paddle/rewrites.h"
#include "job/frozen.h"
#include "job/schema.h"

namespace lockstep {
namespace {

// Removes the feed or the fetch ops, and returns their variables by column.
std::vector<std::string> take_columns(SourceProgram& main, std::string_view type) {
  std::map<int64_t, std::string> columns;
  for (const SourceOp& op : main.ops) {
    if (op.type != type) continue;
    columns[op.integer("col", std::ssize(columns))] =
        type == "feed" ? op.output("Out") : op.input("X");
  }
  std::erase_if(main.ops, [&](const SourceOp& op) { return op.type == type; });
  return map_each(columns, [](const auto& column) { return column.second; });
}

// Paddle 2.6 declares an auc op's result as an integer.
void correct_auc_types(SourceProgram& main) {
  for (const SourceOp& op : main.ops) {
    const auto result = main.variables.find(op.output("AUC"));
    if (result != main.variables.end()) result->second.type = ops::ElementType::kFloat64;
  }
}

void skip_ops(const std::vector<std::string>& parts, SourceProgram& main) {
  for (const std::string& part : parts) {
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
  if (options.has_numeric_label() && !model.scores.empty()) {
    model.scores.back().is_numeric = options.numeric_label();
  }
  if (!options.has_label()) return;
  check_variable(model.main, "paddle.label", options.label());
  if (!model.scores.empty()) model.scores.back().label = options.label();
}

// A rank watches the variables that it has, and some rank must have each.
void choose_watched(const Job& job, const std::vector<std::string>& known, PaddleModel& model) {
  Watched& watched = model.watched;
  for (const auto* names : {&watched.printed, &watched.printed_in_prediction, &watched.checked}) {
    require_variables(*names, known, job.paddle().main_program());
  }
  std::erase_if(watched.printed, [&](const std::string& name) { return !model.has(name); });
}

// Observers read integer inputs from the batch, where all 64 bits are.
void take_printed_ids(PaddleModel& model) {
  std::set<std::string> written;
  for (const SourceOp& op : model.main.ops) {
    for (std::string& name : op.all_outputs()) written.insert(std::move(name));
  }
  for (const ops::InputSlot& slot : model.slots.inputs) {
    if (slot.is_float || written.contains(slot.name) || slot.row_dims.size() > 1) continue;
    if (model.watched.printed.erase(slot.name) +
            model.watched.printed_in_prediction.erase(slot.name) >
        0) {
      model.slots.printed.insert(slot.name);
    }
  }
}

bool counts_shows(const Growth& growth) {
  return growth.min_shows() > 0 || growth.count_decay() != 1;
}

void declare_states(const Job& job, const SourceProgram& startup, PaddleModel& model) {
  const auto [loss, scale] = split_loss_scale(model.main, model.loss);
  model.reported_loss = loss;
  std::vector<std::string> results = model.score_variables();
  results.push_back(loss);
  model.stored = stored_variables(
      job.paddle(), model.main, startup, ancestry_of(model.main, results).variables,
      growing_tables(job.paddle(), model.main, counts_shows(job.growth())));
  for (auto& [name, stored] : model.stored.used) {
    stored.watched = model.watched.printed.contains(name) || model.watched.checked.contains(name);
    if (stored.watched && stored.growth) {
      throw InputError("the TrainerDesc names {}, which grows; name its looked-up rows instead",
                       quote(name));
    }
    stored.spec.frozen = stored.growth && is_frozen(job, name);
    if (name == scale) stored.spec.role = StateRole::kOptimizer;
  }
}

}  // namespace

std::vector<std::string> PaddleModel::score_variables() const {
  return map_each(scores, [](const Score& score) { return score.variable; });
}

bool PaddleModel::has(const std::string& variable) const {
  return main.find(variable) != nullptr && !fleet.foreign.contains(variable);
}

PaddleFiles::PaddleFiles(const Job& job, const TrainerSettings& settings, int ranks)
    : job_(job), settings_(settings), fleet_(job.paddle(), read_programs(), ranks) {}

std::vector<RankProgram> PaddleFiles::read_programs() {
  const Paddle& options = job_.paddle();
  std::vector<RankProgram> programs = read_rank_programs(options);
  if (programs.size() > 1 && std::filesystem::is_regular_file(options.params())) {
    throw InputError("paddle.params: with one program a rank, it must be a folder of tensors");
  }
  std::set<std::string> names;
  for (RankProgram& program : programs) {
    drop_parameter_server(program);
    shared_.server_updates.merge(tables_without_optimizer(program.main));
    shared_.has_optimizer |= std::ranges::any_of(
        program.main.ops, [](const SourceOp& op) { return op.outputs.contains("ParamOut"); });
    skip_ops(settings_.skipped_ops, program.main);
    std::erase_if(program.main.ops, [&](const SourceOp& op) {
      return op.outputs.contains("ParamOut") &&
             std::ranges::any_of(op.outputs.at("ParamOut"),
                                 [&](const std::string& name) { return is_frozen(job_, name); });
    });
    correct_auc_types(program.main);
    shared_.masters.merge(fold_master_weights(program));
    names.insert(program.main.variable_names.begin(), program.main.variable_names.end());
  }
  variable_names_.assign(names.begin(), names.end());
  return programs;
}

PaddleModel PaddleFiles::model_of(FleetMember member) const {
  PaddleModel model = shared_;
  model.main = std::move(member.program.main);
  model.fleet = std::move(member.role);

  const std::vector<std::string> fed = take_columns(model.main, "feed");
  const std::vector<std::string> fetched = take_columns(model.main, "fetch");
  refuse_unsupported_ops(model.main, member.program.startup);
  model.backward = extract_backward(model.main);
  if (!model.backward && !fetched.empty()) restore_training_mode(model.main);

  require_frozen_tensors(job_, variable_names_);
  choose_loss(job_.paddle(), model);
  choose_scores(job_.paddle(), fetched, model);
  model.watched = watched_by(job_, settings_);
  choose_watched(job_, variable_names_, model);
  declare_states(job_, member.program.startup, model);
  model.slots = find_slots(job_, settings_.feed, model.main, fed);
  if (!has_columns(job_.data())) take_printed_ids(model);
  model.environment = {model.slots.inputs,        model.stored.used,
                       model.slots.lane_rows,     model.fleet.rings,
                       !has_columns(job_.data()), job_.strategy().micro_batches() > 1};
  return model;
}

}  // namespace lockstep
