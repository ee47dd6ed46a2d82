#include "worker/training/training_run.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/output_folder.h"
#include "data/feed/shared_work.h"
#include "job/filter_scripts.h"
#include "proto/job.pb.h"
#include "worker/metrics/label_check.h"
#include "worker/rank/outputs.h"
#include "worker/training/first_weights.h"

namespace lockstep {
namespace {

using Occasion = Checkpointer::Occasion;

constexpr double kLogSeconds = 5;

bool evaluates_while_training(const Job& job) {
  return job.has_evaluation() || job.has_early_stopping();
}

TrainingPosition within_epochs(const Job& job, TrainingPosition position) {
  if (!job.has_partitions() && position.step() > 0 && position.epoch() >= job.epochs()) {
    throw InputError(
        "`epochs` is {}, but the checkpoint has trained in epoch {}; raise it, or choose another "
        "{}",
        job.epochs(), position.epoch() + 1,
        job.store().empty() ? "--output" : "--output and `store`");
  }
  return position;
}

// A job with partitions is refused instead, by what it has published.
void warn_of_starting_again(const Job& job, const OutputFolder& output) {
  if (job.has_partitions() || !output.holds_model()) return;
  log_warning(
      "{} has no checkpoint, so training starts again from step 0 and will replace its "
      "model. To train on from that model, use it as the `warm_start` of a new --output",
      output.path());
}

void require_rows(const Job& job, const RowCounts& rows) {
  if (rows.trained > 0) return;
  if (rows.dropped > 0) {
    throw InputError(
        "a lane has no rows, so FIRST_DONE trains nothing; lower data.lanes, or use "
        "strategy.end_of_data ALL_DONE");
  }
  if (job.has_partitions()) return;
  throw InputError(
      "data.train gave no rows to train on, from {} and any files after it; check "
      "the files and data.pipe_command",
      job.data().train(0));
}

}  // namespace

TrainingRun::Input::Input(const Job& job, const FeedOptions& options) : feed(job.data(), options) {}

TrainingRun::TrainingRun(const JobSetup& setup, const RankContext& context, State& state)
    : setup_(setup),
      job_(setup.job()),
      context_(context),
      state_(state),
      checkpointer_(job_.checkpoint(), context, state),
      position_(within_epochs(job_, checkpointer_.find().value_or(TrainingPosition()))),
      input_(open_job_files()),
      loop_(setup.program(), resumed_loop_options(), state),
      metrics_(job_.metrics(), setup.program(), context, position_.epoch_statistics(),
               position_.step()) {
  if (!position_.cursors().empty()) {
    saved_step_ = checkpointer_.saved_step();
    unsaved_ = position_.step() > saved_step_ || checkpointer_.is_outside_store();
    checkpointer_.load([&](const TensorFile& file) {
      return load_checkpoint(setup, context, state, file, position_);
    });
  } else {
    load_first_weights(setup, context, state, position_);
    if (context.group.leads()) warn_of_starting_again(job_, context.output);
  }
  if (job_.has_early_stopping()) stopper_.emplace(job_, context, state, *position_.mutable_best());
  context.supervision.first_step = position_.step();
  if (context.group.leads()) {
    for (const std::string& warning : setup.warnings()) log_warning("{}", warning);
  }
  observers_ =
      training_observers(setup.settings(), {.rank = context.group.rank(),
                                            .ranks = context.group.size(),
                                            .folder = context.output.path(),
                                            .first_step = position_.step(),
                                            .chores_done = &context.supervision.chores_done,
                                            .schema = setup.program().schema()});
}

StepLoopOptions TrainingRun::resumed_loop_options() const {
  StepLoopOptions options = setup_.step_loop_options(Mode::kTrain);
  options.first_step = position_.step();
  options.profile_folder = context_.output.step_profiles();
  return options;
}

FeedOptions TrainingRun::resumed_feed_options() const {
  FeedOptions options = setup_.feed_options(Mode::kTrain, context_.group.device());
  options.rejected_path = context_.output.rejected_rows("train", context_.group.rank());
  options.cursors = {position_.cursors().begin(), position_.cursors().end()};
  options.unpack_folder = context_.staging.path();
  options.gather = [this](const std::string& bytes) { return context_.group.gather(bytes); };
  return options;
}

std::unique_ptr<TrainingRun::Input> TrainingRun::open_input(FeedOptions options) const {
  Supervision& supervision = context_.supervision;
  std::optional<Supervision::InputWatch> watch;
  options.on_wait = [&](const std::string& file, double idle_seconds) {
    watch.emplace(supervision, [state = InputState{file, idle_seconds}] { return state; });
    if (idle_seconds == 0) ++supervision.chores_done;
    return !supervision.stop_requested;
  };
  auto input = std::make_unique<Input>(job_, options);
  watch.reset();
  input->watch.emplace(supervision, [&feed = input->feed] {
    return InputState{feed.current_file(), feed.seconds_waiting()};
  });
  return input;
}

std::unique_ptr<TrainingRun::Input> TrainingRun::open_job_files() const {
  const std::vector<std::string> held_out(job_.data().eval().begin(), job_.data().eval().end());
  if (context_.group.size() > 1) {
    require_same_on_all_ranks(held_out, fingerprints_of(held_out), resumed_feed_options());
  }
  if (job_.has_partitions()) return nullptr;
  if (evaluates_while_training(job_) && validation_files(job_).empty()) {
    throw InputError("`{}` needs held-out rows; set data.eval or data.validation_fraction",
                     job_.has_early_stopping() ? "early_stopping" : "evaluation");
  }
  return open_input(resumed_feed_options());
}

void TrainingRun::open(const OpenPartition& partition, bool resumes) {
  FeedOptions options = resumed_feed_options();
  options.files = {partition.files().begin(), partition.files().end()};
  options.seed += partition.minute();
  // Its evaluation has listed them.
  options.rejected_path.clear();
  options.on_rejected = [](const RejectedRow&) {};
  if (!resumes) {
    options.cursors.clear();
    position_.clear_rejected_rows();
    // So that its first step begins an epoch.
    position_.set_epoch(-1);
  }
  input_.reset();
  input_ = open_input(std::move(options));
}

RowCounts TrainingRun::train() {
  StepHooks hooks;
  hooks.observe = [this](const CommittedStep& step) { observe(step); };
  hooks.vote = [this](Votes& votes) { vote(votes); };
  while (true) {
    if (evaluation_is_due()) evaluate_held_out_rows();
    if (input_->feed.epoch() >= job_.epochs() || (stopper_ && stopper_->says_stop())) break;
    handle(loop_.run(input_->feed, hooks));
  }
  rate_.pause();
  return count_rows();
}

void TrainingRun::vote(Votes& votes) {
  const int64_t step = position_.step() + loop_.steps_in_flight() + 1;
  // Observers' files can be cut back only to a checkpoint.
  checkpointer_.vote(step, /*allows_snapshots=*/observers_.empty(), votes);
  if (!context_.group.leads()) return;
  votes.metrics = metrics_.wants_point(step);
  votes.evaluation =
      passes_multiple(position_.evaluated_step(), step, job_.evaluation().every_steps());
}

void TrainingRun::observe(const CommittedStep& step) {
  if (position_.epoch() != input_->feed.epoch()) {
    position_.set_epoch(input_->feed.epoch());
    position_.clear_epoch_loss_sum();
    position_.clear_epoch_rows();
    metrics_.begin_epoch();
  }
  for (const auto& observer : observers_) observer->observe(step, position_.step());
  metrics_.observe(step);
  const int64_t rows = step.votes.rows;
  rate_.count(rows);
  position_.set_step(position_.step() + 1);
  position_.set_rows(position_.rows() + rows);
  position_.set_epoch_rows(position_.epoch_rows() + rows);
  position_.set_epoch_loss_sum(position_.epoch_loss_sum() +
                               static_cast<double>(step.loss) * static_cast<double>(rows));
  progress_.loss = step.loss;
  enter(Phase::kTraining);
}

void TrainingRun::handle(Pause pause) {
  unsaved_ = true;
  if (pause == Pause::kEndOfEpoch) {
    end_epoch();
  } else if (pause == Pause::kStop) {
    enter(Phase::kSaving);
    save(Occasion::kStopping);
    throw Stopped();
  } else if (pause == Pause::kTableFull) {
    enter(Phase::kSaving);
    save(Occasion::kStopping);
    throw RecurringError("{}", loop_.table_failure());
  } else if (pause == Pause::kCheckpoint) {
    save(Occasion::kGoingOn);
  } else if (pause == Pause::kSnapshot) {
    complete_position();
    checkpointer_.take_snapshot(position_, input_->feed.cursor());
  } else {
    make_metrics_point();
  }
}

void TrainingRun::end_epoch() {
  input_->feed.finish_epoch();
  const RowCounts rows = count_rows();
  require_rows(job_, rows);
  last_logged_ = Clock::now();
  make_metrics_point();
  if (context_.group.leads()) {
    check_labels(job_.data(), metrics_.epoch(), input_->feed.label_values(),
                 /*may_warn=*/position_.epoch() == 0 && !job_.has_partitions());
  }
  if (context_.group.leads() && metrics_.epoch().rows() > 0 && !job_.has_partitions()) {
    log_info("epoch {}, training: {}", position_.epoch() + 1, metrics_.epoch().summary());
  }
}

void TrainingRun::make_metrics_point() {
  const Statistics& point = metrics_.make_point(position_.step());
  if (point.rows() == 0) return;
  record({"train", point.values(), position_.epoch() + 1});
  if (seconds_since(last_logged_) < kLogSeconds) return;
  last_logged_ = Clock::now();
  log_info("step {}, training: {}", position_.step(), point.summary());
}

bool TrainingRun::evaluation_is_due() const {
  const int64_t evaluated = position_.evaluated_step();
  if (!evaluates_while_training(job_) || position_.step() == evaluated) return false;
  return input_->feed.epoch() > position_.epoch() ||
         passes_multiple(evaluated, position_.step(), job_.evaluation().every_steps());
}

void TrainingRun::evaluate_held_out_rows() {
  const Statistics result = job_.data().has_validation()
                                ? evaluate(validation_files(job_), "validation")
                                : evaluate({}, "eval");
  if (context_.group.leads()) {
    log_info("step {}, evaluation: {}", position_.step(), result.summary());
    record({"eval", result.values(), position_.epoch() + 1});
  }
  position_.set_evaluated_step(position_.step());
  unsaved_ = true;
  if (stopper_) stopper_->judge(result, position_.step(), position_.epoch());
}

Statistics TrainingRun::evaluate(std::vector<std::string> files, const std::string& kind) {
  rate_.pause();
  enter(Phase::kEvaluating);
  if (!scorer_) scorer_.emplace(setup_, Mode::kEvaluate, state_);
  EvaluationRequest request;
  request.files = std::move(files);
  request.rejected_path = context_.output.rejected_rows(kind, context_.group.rank());
  request.observe = [this](const CommittedStep& /*step*/) { enter(Phase::kEvaluating); };
  request.wants_stop = [this] { return context_.supervision.stop_requested.load(); };
  try {
    Statistics result = scorer_->evaluate(request);
    // That may have read a new catalogue.
    if (const auto draws = setup_.draws()) loop_.resize(context_.group.broadcast(*draws));
    return result;
  } catch (const Stopped&) {
    enter(Phase::kSaving);
    if (unsaved_) save(Occasion::kStopping);
    throw;
  }
}

void TrainingRun::finish(Report& report) {
  enter(Phase::kSaving);
  if (unsaved_) save(Occasion::kEnd);
  for (const auto& observer : observers_) observer->finish();
  if (context_.group.leads()) save_fingerprints();
  // Rank 0 speaks for the job, so it must not succeed while another rank may yet fail.
  context_.group.barrier();
  report.steps = position_.step();
  report.train_loss = position_.epoch_loss_sum() / static_cast<double>(position_.epoch_rows());
  if (metrics_.epoch().rows() > 0) report.training = metrics_.epoch().values();
  report.samples_per_s = position_.samples_per_s();
  if (!stopper_) return;
  report.early_stop = Report::EarlyStop{stopper_->says_stop(), position_.best().step(),
                                        position_.best().epoch(), stopper_->is_improving()};
  if (stopper_->is_improving() && context_.group.leads()) {
    log_warning(
        "the held-out metric was still improving when the last epoch ended. To train on, raise "
        "`epochs` and run the job again");
  }
  stopper_->restore_best();
}

// They tell a later run of the finished job whether its results still stand.
void TrainingRun::save_fingerprints() const {
  const std::vector<std::string> held_out(job_.data().eval().begin(), job_.data().eval().end());
  const FileList trained = job_.has_partitions() ? FileList() : input_->feed.fingerprints();
  replace_output(context_, context_.output.fingerprints(),
                 fmt::format("{}{}{}{}{}{}", kTrainHeading, file_list_text(trained), kEvalHeading,
                             file_list_text(fingerprints_of(held_out)), kScriptsHeading,
                             script_fingerprints(job_.data())));
}

void TrainingRun::enter(Phase phase) {
  progress_.phase = phase;
  progress_.epoch = std::max(position_.epoch(), 0);
  progress_.step = position_.step();
  progress_.rows = position_.rows();
  progress_.fraction = input_ ? input_->feed.fraction_done() : 0;
  context_.on_progress(progress_);
}

void TrainingRun::record(MetricsRecord record) {
  progress_.record = std::move(record);
  enter(progress_.phase);
  progress_.record.reset();
}

void TrainingRun::complete_position() {
  make_metrics_point();
  position_.set_epoch_statistics(metrics_.epoch().serialize());
  if (const auto rate = rate_.rows_per_second()) position_.set_samples_per_s(*rate);
  if (stopper_) stopper_->note_snapshot();
}

void TrainingRun::save(Occasion occasion) {
  complete_position();
  if (stopper_) stopper_->note_checkpoint();
  position_.set_revision(saved_step_ == position_.step() ? position_.revision() + 1 : 0);
  for (const auto& observer : observers_) observer->note_checkpoint(position_.step());
  checkpointer_.save(position_, input_ ? input_->feed.cursor() : "", occasion);
  saved_step_ = position_.step();
  unsaved_ = false;
}

RowCounts TrainingRun::count_rows() {
  const RowCounts own = input_->feed.counts();
  const auto sums = context_.group.sums({own.read, own.trained, own.rejected, own.dropped});
  const RowCounts all{sums[0], sums[1], sums[2], sums[3]};
  const int64_t rejected_before = position_.rejected_rows();
  position_.set_rejected_rows(all.rejected);
  if (all.rejected - rejected_before > job_.data().max_bad_rows()) {
    throw InputError(
        "{} rows of one epoch are bad, and data.max_bad_rows is {}; they are listed "
        "in {}. Fix them, or raise the limit",
        all.rejected - rejected_before, job_.data().max_bad_rows(), context_.output.logs());
  }
  return all;
}

}  // namespace lockstep
