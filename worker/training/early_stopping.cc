#include "worker/training/early_stopping.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/checksum.h"
#include "base/error.h"
#include "base/fingerprint.h"
#include "base/log.h"
#include "base/output_folder.h"
#include "data/input/open_file.h"
#include "proto/checkpoint.pb.h"
#include "proto/job.pb.h"
#include "runtime/state_files.h"
#include "store/checkpoints/output_store.h"
#include "store/stored_format.h"
#include "worker/rank/outputs.h"
#include "worker/training/evaluation.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::optional<double> metric_of(const Statistics::Task& task, EarlyStopping::Metric metric) {
  const TaskMetrics metrics = task.statistics.metrics();
  switch (metric) {
    case EarlyStopping::LOSS: return task.target.regression ? metrics.rmse : metrics.log_loss;
    case EarlyStopping::AUC: return metrics.auc;
    case EarlyStopping::GAUC: return metrics.group_auc;
    case EarlyStopping::RMSE: return metrics.rmse;
    default: break;
  }
  return std::nullopt;
}

EarlyStopping::Metric watched_metric(const Job& job) {
  const bool lacks_labels = job.has_model() && job.data().label().empty();
  const EarlyStopping::Metric metric = job.early_stopping().metric();
  return lacks_labels && metric == EarlyStopping::LOSS ? EarlyStopping::NDCG : metric;
}

std::optional<double> watched_value(const Statistics& evaluation, const Job& job) {
  const EarlyStopping& options = job.early_stopping();
  if (watched_metric(job) == EarlyStopping::HR) return evaluation.ranks().hit_rate();
  if (watched_metric(job) == EarlyStopping::NDCG) return evaluation.ranks().ndcg();
  if (watched_metric(job) == EarlyStopping::MRR) return evaluation.ranks().mrr();
  // In a mean over tasks, an amount's error must not drown the others.
  const auto unit_of = [&](const Statistics::Task& task) {
    const auto& labels = job.data().label();
    const auto label = std::ranges::find(labels, task.target.name, &Data::Label::name);
    return labels.size() > 1 && !options.has_task() && label != labels.end() ? label->stddev() : 1;
  };
  double sum = 0;
  int count = 0;
  for (const Statistics::Task& task : evaluation.tasks()) {
    if (options.has_task() && task.target.name != options.task()) continue;
    if (task.statistics.nan_scores() > 0) return std::nullopt;
    if (const std::optional<double> value = metric_of(task, options.metric())) {
      sum += *value / unit_of(task);
      ++count;
    }
  }
  if (count == 0) return std::nullopt;
  return sum / count;
}

bool improves(double value, double best, const Job& job) {
  const bool falls =
      watched_metric(job) == EarlyStopping::LOSS || watched_metric(job) == EarlyStopping::RMSE;
  return (falls ? best - value : value - best) > job.early_stopping().min_delta();
}

// Release 0.1.0 kept a hash of each file's number, size and time, which cannot tell a copy from a
// change.
void warn_of_other_stamps(const Job& job, const BestModel& best) {
  for (int file = 0; file < job.data().eval_size(); ++file) {
    const PathStatus stamp = OpenFile(job.data().eval(file)).stamp();
    const std::string text = fmt::format("{} {} {}", file, stamp.bytes, stamp.modified_ns);
    const uint64_t hash = hash_of(text);
    if (std::ranges::binary_search(best.held_out_stamps(), hash)) continue;
    log_warning(
        "{} has another size or time than when early stopping first scored it. It is taken to be "
        "the same file, since checkpoints of Lockstep 0.1.0 do not record contents",
        job.data().eval(file));
    return;
  }
}

}  // namespace

EarlyStopper::EarlyStopper(const Job& job, const RankContext& context, State& state,
                           BestModel& best)
    : job_(job), context_(context), state_(state), best_(best), best_of_snapshot_(best.step()) {
  if (!best_.held_out_stamps().empty() && context_.group.leads()) warn_of_other_stamps(job_, best_);
  best_.clear_held_out_stamps();
  if (best_.has_step()) require_same_held_out_files();
  if (context_.store == nullptr || !context_.group.leads() || !best_.has_step()) return;
  // The job may have gained its store since.
  const std::string own = context_.output.best_model(best_.step());
  const std::string stored = context_.store->folder().best_model(best_.step());
  if (is_present(own) && !is_present(stored)) context_.store->copy(own, stored);
}

// The first call notes them.
void EarlyStopper::require_same_held_out_files() {
  const FileList now = fingerprints_of(validation_files(job_));
  if (!best_.has_held_out_files()) best_.set_held_out_files(file_list_text(now));
  const FileList before = parse_file_list(best_.held_out_files()).value_or(FileList());
  const std::optional<size_t> file =
      before.size() == now.size() ? first_difference(before, now) : 0;
  if (!file) return;
  throw InputError(
      "{} has changed since early stopping first scored it, so the scores cannot be compared. Put "
      "it back as it was, or train into a new --output with {} as the `warm_start`.",
      validation_files(job_).at(*file), context_.output.best_model(best_.step()));
}

void EarlyStopper::judge(const Statistics& evaluation, int64_t step, int epoch) {
  require_same_held_out_files();
  const EarlyStopping& options = job_.early_stopping();
  const std::string& name = EarlyStopping::Metric_Name(watched_metric(job_));
  const std::optional<double> value = watched_value(evaluation, job_);
  if (!value && !best_.has_step()) {
    throw InputError(
        "early_stopping.metric {} is undefined on the held-out rows ({}). Choose another "
        "metric, or hold out more rows, of both classes if there is a label",
        name, evaluation.summary());
  }
  if (value && (!best_.has_step() || improves(*value, best_.value(), job_))) {
    best_.set_step(step);
    best_.set_epoch(epoch);
    best_.set_value(*value);
    best_.set_evaluations_since(0);
    save_best();
    return;
  }
  best_.set_evaluations_since(best_.evaluations_since() + 1);
  if (!says_stop()) {
    if (best_.evaluations_since() % options.rate_patience() == 0) lower_rates();
    return;
  }
  log_info("stopping early: {} has not improved on {:.6f}, at step {}, in {} evaluations", name,
           best_.value(), best_.step(), best_.evaluations_since());
}

bool EarlyStopper::says_stop() const {
  return best_.evaluations_since() >= job_.early_stopping().patience();
}

bool EarlyStopper::is_improving() const { return best_.evaluations_since() == 0; }

void EarlyStopper::lower_rates() {
  // The step has this state only if the job lowers its rates. Checkpoints hold it.
  for (const StateView& view : state_.views()) {
    if (view.name != kRateFactorState) continue;
    float factor = 0;
    state_.read(view, 0, std::as_writable_bytes(std::span(&factor, 1)));
    factor *= static_cast<float>(job_.early_stopping().rate_factor());
    state_.write(view, 0, std::as_bytes(std::span(&factor, 1)));
    if (context_.group.leads())
      log_info("the learning rates are now {:.3g} times the job's", factor);
  }
}

void EarlyStopper::save_best() {
  const fs::path staged = stage_model(context_, state_);
  if (!context_.group.leads()) return;
  best_.set_checksum(checksum_of(context_, staged));
  const fs::path path = context_.output.best_model(best_.step());
  make_subfolder(path.parent_path());
  if (OutputStore* store = context_.store)
    store->copy(staged, store->folder().best_model(best_.step()));
  move_into_place(staged, path);
  remove_unneeded();
}

void EarlyStopper::note_checkpoint() {
  auto& steps = *best_.mutable_checkpointed_steps();
  steps.Add(best_.step());
  // One more than are kept, since the newest may never reach the disk.
  while (steps.size() - 1 > std::max(job_.checkpoint().keep(), 1)) steps.erase(steps.begin());
}

void EarlyStopper::note_snapshot() { best_of_snapshot_ = best_.step(); }

std::set<std::string> EarlyStopper::unneeded_in(const OutputFolder& folder) const {
  std::set<std::string> unneeded;
  for (const FolderEntry& entry : list_folder(folder.best_models())) {
    if (OutputFolder::is_best_model(entry.path)) unneeded.insert(entry.path);
  }
  unneeded.erase(folder.best_model(best_.step()));
  unneeded.erase(folder.best_model(best_of_snapshot_));
  for (const int64_t step : best_.checkpointed_steps()) unneeded.erase(folder.best_model(step));
  return unneeded;
}

void EarlyStopper::remove_unneeded() const {
  for (const std::string& path : unneeded_in(context_.output)) discard(context_, path);
  if (OutputStore* store = context_.store) {
    for (const std::string& path : unneeded_in(store->folder())) store->remove(path);
  }
}

void EarlyStopper::restore_best() {
  expect(best_.has_step(), "training ends with an evaluation");
  std::string path = context_.output.best_model(best_.step());
  if (context_.store != nullptr && !is_present(path))
    path = context_.store->folder().best_model(best_.step());
  if (context_.group.leads() &&
      (!is_present(path) || checksum_of(context_, path) != best_.checksum())) {
    throw RecurringError(
        "the best model, {}, is missing or fails its checksum; put it back, or train into a "
        "new --output",
        path);
  }
  // The others must not look for it before rank 0 has written and checked it.
  load_model(state_, open_model(context_.group.broadcast(path)), false);
}

}  // namespace lockstep
