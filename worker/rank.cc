#include "worker/rank.h"

#include <cstring>

#include "comm/host_collectives.h"
#include "core/error.h"
#include "core/file.h"
#include "proto/job.pb.h"
#include "worker/evaluation.h"
#include "worker/model_file.h"
#include "worker/report.h"

namespace lockstep {
namespace {

class RankRun {
 public:
  RankRun(const Job& job, const RankContext& context)
      : job_(job),
        context_(context),
        placement_(placement_of(context.device, context.communicator)),
        program_(import_program(job)),
        state_(context.device),
        report_{.device = placement_.device, .ranks = placement_.ranks} {}

  std::string run() {
    enter(Phase::kCompiling);
    train();
    if (!job_.data().eval().empty()) evaluate();
    if (placement_.rank != 0) return {};
    enter(Phase::kSaving);
    save_model(state_, context_.output / kModelFileName);
    const std::string report = to_json(report_);
    replace_file(context_.output / kReportFileName, report + '\n');
    return report;
  }

 private:
  void enter(Phase phase) {
    progress_.phase = phase;
    if (context_.on_progress) context_.on_progress(progress_);
  }

  std::string rejected_path(const char* kind) const {
    return context_.output / "logs" / fmt::format("rejected-{}-{}.tsv", kind, placement_.rank);
  }

  void train() {
    FeedOptions options = feed_options(job_, *program_, Mode::kTrain, placement_, context_.device);
    options.rejected_path = rejected_path("train");
    Feed feed(job_.data(), options);
    Trainer trainer(*program_, trainer_options(job_, *program_, Mode::kTrain, placement_),
                    context_.device, context_.communicator, state_);
    load_saved_values(state_, *program_);

    std::optional<Clock::time_point> first_step;
    int64_t timed_rows = 0;
    double loss_sum = 0;
    int64_t epoch_rows = 0;
    StepHooks hooks;
    hooks.observe = [&](const CommittedStep& step) {
      timed_rows += first_step ? step.votes.rows : 0;
      if (!first_step) first_step = Clock::now();
      loss_sum += static_cast<double>(step.loss) * static_cast<double>(step.votes.rows);
      epoch_rows += step.votes.rows;
      ++progress_.step;
      progress_.rows += step.votes.rows;
      progress_.loss = step.loss;
      progress_.fraction = feed.fraction_done();
      enter(Phase::kTraining);
    };
    for (progress_.epoch = 0; progress_.epoch < job_.epochs(); ++progress_.epoch) {
      loss_sum = 0;
      epoch_rows = 0;
      trainer.run(feed, hooks);
      feed.finish_epoch();
      count_rows(feed.counts());
    }
    progress_.epoch = job_.epochs() - 1;
    report_.steps = progress_.step;
    report_.train_loss = loss_sum / static_cast<double>(epoch_rows);
    report_.samples_per_s = static_cast<double>(timed_rows) / seconds_since(first_step.value());
  }

  // Sums the ranks' counts after an epoch, and checks what no single rank can.
  void count_rows(const RowCounts& own) {
    const int64_t rejected_before = report_.rows.rejected;
    RowCounts& all = report_.rows = {};
    for (const std::string& bytes : all_gather_bytes(
             context_.device, context_.communicator,
             {reinterpret_cast<const char*>(&own), sizeof own}, after(std::chrono::minutes(30)))) {
      RowCounts part;
      std::memcpy(&part, bytes.data(), sizeof part);
      all = {all.read + part.read, all.trained + part.trained, all.rejected + part.rejected,
             all.dropped + part.dropped};
    }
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
  }

  void evaluate() {
    enter(Phase::kEvaluating);
    Scorer scorer(job_, *program_, Mode::kEvaluate, context_.device, context_.communicator, state_);
    scorer.set_rejected_path(rejected_path("eval"));
    report_.evaluation = scorer.evaluate([this] { enter(Phase::kEvaluating); });
  }

  const Job& job_;
  const RankContext& context_;
  Placement placement_;
  std::unique_ptr<Program> program_;
  State state_;
  Progress progress_;
  Report report_;
};

}  // namespace

std::string run_rank(const Job& job, const RankContext& context) {
  return RankRun(job, context).run();
}

}  // namespace lockstep
