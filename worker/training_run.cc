#include "worker/training_run.h"

#include <cstring>

#include "comm/host_collectives.h"
#include "core/error.h"
#include "proto/job.pb.h"
#include "worker/evaluation.h"
#include "worker/model_file.h"

namespace lockstep {
namespace {

using Occasion = Checkpointer::Occasion;

TrainerOptions starting_at(int64_t step, TrainerOptions options) {
  options.first_step = step;
  return options;
}

}  // namespace

std::string rejected_rows_path(const RankContext& context, const char* kind) {
  const int rank = context.communicator == nullptr ? 0 : context.communicator->rank();
  return context.output / "logs" / fmt::format("rejected-{}-{}.tsv", kind, rank);
}

TrainingRun::TrainingRun(const Job& job, const Program& program, const RankContext& context,
                         State& state)
    : job_(job),
      context_(context),
      placement_(placement_of(context.device, context.communicator)),
      checkpointer_(job.checkpoint(), context, state),
      position_(checkpointer_.find().value_or(TrainingPosition())),
      feed_(job.data(), resumed_feed_options(program)),
      watch_(context.supervision,
             [this] { return InputState{feed_.current_file(), feed_.seconds_waiting()}; }),
      trainer_(
          program,
          starting_at(position_.step(), trainer_options(job, program, Mode::kTrain, placement_)),
          context.device, context.communicator, state) {
  if (position_.step() > 0) {
    checkpointer_.load();
  } else {
    load_first_weights(program, state);
  }
  context.supervision.first_step = position_.step();
  observers_ = training_observers(
      job, {.rank = placement_.rank, .folder = context.output, .resumes = position_.step() > 0});
}

FeedOptions TrainingRun::resumed_feed_options(const Program& program) const {
  FeedOptions options = feed_options(job_, program, Mode::kTrain, placement_, context_.device);
  options.rejected_path = rejected_rows_path(context_, "train");
  options.cursors = {position_.cursors().begin(), position_.cursors().end()};
  return options;
}

void TrainingRun::load_first_weights(const Program& program, State& state) const {
  load_saved_values(state, program);
  if (!job_.has_warm_start()) return;
  std::filesystem::path path = job_.warm_start();
  if (std::filesystem::is_directory(path)) path /= kModelFileName;
  try {
    load_model(state, path, !job_.has_paddle());
  } catch (const InputError& error) {
    throw InputError("warm_start: {}", error.what());
  }
}

void TrainingRun::train(Report& report) {
  const bool was_finished = feed_.epoch() >= job_.epochs();
  if (was_finished) report.rows = count_rows();
  while (feed_.epoch() < job_.epochs()) {
    train_epoch();
    report.rows = count_rows();
  }
  enter(Phase::kSaving);
  if (!was_finished) save(Occasion::kEnd);
  for (const auto& observer : observers_) observer->finish();
  report.steps = position_.step();
  report.train_loss = position_.epoch_loss_sum() / static_cast<double>(position_.epoch_rows());
  report.samples_per_s = position_.samples_per_s();
}

void TrainingRun::train_epoch() {
  if (position_.epoch() != feed_.epoch()) {
    position_.set_epoch(feed_.epoch());
    position_.clear_epoch_loss_sum();
    position_.clear_epoch_rows();
  }
  StepHooks hooks;
  hooks.observe = [this](const CommittedStep& step) { observe(step); };
  hooks.vote = [this](Votes& votes) {
    checkpointer_.vote(position_.step() + trainer_.steps_in_flight() + 1, votes);
  };
  for (Pause pause = trainer_.run(feed_, hooks); pause != Pause::kEndOfEpoch;
       pause = trainer_.run(feed_, hooks)) {
    if (pause == Pause::kStop) {
      enter(Phase::kSaving);
      save(Occasion::kStopping);
      throw Error(ExitStatus::kStopped, "stopped");
    }
    save(Occasion::kGoingOn);
  }
  feed_.finish_epoch();
}

void TrainingRun::observe(const CommittedStep& step) {
  for (const auto& observer : observers_) observer->observe(step, position_.step());
  const int64_t rows = step.votes.rows;
  timed_rows_ += first_step_ ? rows : 0;
  if (!first_step_) first_step_ = Clock::now();
  position_.set_step(position_.step() + 1);
  position_.set_rows(position_.rows() + rows);
  position_.set_epoch_rows(position_.epoch_rows() + rows);
  position_.set_epoch_loss_sum(position_.epoch_loss_sum() +
                               static_cast<double>(step.loss) * static_cast<double>(rows));
  progress_.loss = step.loss;
  enter(Phase::kTraining);
}

void TrainingRun::enter(Phase phase) {
  progress_ = {phase,          position_.epoch(),    position_.step(), position_.rows(),
               progress_.loss, feed_.fraction_done()};
  context_.on_progress(progress_);
}

void TrainingRun::save(Occasion occasion) {
  if (first_step_ && timed_rows_ > 0) {
    position_.set_samples_per_s(static_cast<double>(timed_rows_) / seconds_since(*first_step_));
  }
  checkpointer_.save(position_, feed_.cursor(), occasion);
}

RowCounts TrainingRun::count_rows() {
  const RowCounts own = feed_.counts();
  RowCounts all;
  for (const std::string& bytes : all_gather_bytes(
           context_.device, context_.communicator,
           {reinterpret_cast<const char*>(&own), sizeof own}, after(std::chrono::minutes(30)))) {
    RowCounts part;
    std::memcpy(&part, bytes.data(), sizeof part);
    all = {all.read + part.read, all.trained + part.trained, all.rejected + part.rejected,
           all.dropped + part.dropped};
  }
  const int64_t rejected_before = position_.rejected_rows();
  position_.set_rejected_rows(all.rejected);
  if (all.rejected - rejected_before > job_.data().max_bad_rows()) {
    throw InputError(
        "{} rows of one epoch are bad, and data.max_bad_rows is {}; they are listed "
        "in {}. Mend them, or raise the limit",
        all.rejected - rejected_before, job_.data().max_bad_rows(),
        (context_.output / "logs").string());
  }
  if (all.trained == 0 && all.dropped > 0) {
    throw InputError(
        "a lane has no rows, so FIRST_DONE trains nothing; lower data.lanes, or use "
        "strategy.end_of_data ALL_DONE");
  }
  if (all.trained == 0) {
    throw InputError(
        "data.train gave no rows to train on, from {} and any files after it; check "
        "the files and data.pipe_command",
        job_.data().train(0));
  }
  return all;
}

}  // namespace lockstep
