#include "worker/run_rank.h"

#include "base/error.h"
#include "base/log.h"
#include "proto/job.pb.h"
#include "server/saved_job.h"
#include "store/checkpoints/output_store.h"
#include "store/data_profile.h"
#include "store/report.h"
#include "worker/columns/warnings.h"
#include "worker/partitions/partition_loop.h"
#include "worker/partitions/task_profiles.h"
#include "worker/rank/outputs.h"
#include "worker/rank/same_program.h"
#include "worker/training/evaluation.h"
#include "worker/training/recalibration.h"
#include "worker/training/training_run.h"

namespace lockstep {
namespace {

class RankRun {
 public:
  RankRun(const Job& job, const RankContext& context)
      : job_(job),
        context_(context),
        setup_(job, RankInfo::of(context.group)),
        program_(setup_.program()),
        state_(context.group),
        report_{.restarts = context.restarts,
                .device = setup_.rank().device,
                .ranks = context.group.size()} {}

  std::string run() {
    if (const int threads = setup_.share_cores(context_.group); threads > 1) {
      log_info("computing with {} threads", threads);
    }
    enter(Phase::kCompiling);
    if (!job_.data().eval().empty()) program_.require_evaluable();
    train();
    if (!job_.data().eval().empty()) evaluate();
    return save();
  }

 private:
  void enter(Phase phase) {
    progress_.phase = phase;
    context_.on_progress(progress_);
  }

  void reporting_faults(const TrainingRun* training, const std::function<void()>& step_loop) const {
    try {
      step_loop();
    } catch (...) {
      if (current_error().status() == ExitStatus::kStopped) throw;
      if (training != nullptr && !current_error_may_pass()) training->wait_for_latest_checkpoint();
      context_.on_fault();
      throw;
    }
  }

  void train() {
    TrainingRun training(setup_, context_, state_);
    // Not before the job has proved to fit its checkpoint, and not after the first piece.
    if (context_.store != nullptr && context_.group.leads()) {
      context_.store->claim().require_held();
      save_job_in_store(context_.output);
    }
    reporting_faults(&training, [&] {
      if (job_.has_partitions()) {
        follow_partitions(job_, program_, context_, state_, training, report_);
      } else {
        report_.rows = training.train();
      }
      training.finish(report_);
    });
    progress_ = training.progress();
    last_epoch_ = training.last_epoch();
  }

  void evaluate() {
    enter(Phase::kEvaluating);
    Scorer scorer(setup_, Mode::kEvaluate, state_);
    // Only if training is saved, which rank 0 alone knows.
    const Supervision& supervision = context_.supervision;
    const bool may_stop = context_.group.leads() && supervision.checkpoint_step == report_.steps;
    EvaluationRequest request;
    request.rejected_path = context_.output.rejected_rows("eval", context_.group.rank());
    request.observe = [this](const CommittedStep& /*step*/) { enter(Phase::kEvaluating); };
    request.wants_stop = [&] { return may_stop && supervision.stop_requested; };
    reporting_faults(nullptr, [&] {
      if (job_.has_early_stopping()) recalibrate(scorer, state_, request);
      evaluation_ = scorer.evaluate(request);
    });
    report_.evaluation = evaluation_->values();
  }

  std::string save() {
    enter(Phase::kSaving);
    const std::filesystem::path model = stage_model(context_, state_);
    if (!context_.group.leads()) return "";
    if (!job_.has_partitions()) save_profile();
    std::string report = json_text(report_);
    if (context_.store != nullptr) store_results(*context_.store, model, report);
    move_into_place(model, context_.output.model());
    replace_output(context_, context_.output.report(), report + '\n');
    if (report_.evaluation) progress_.record = MetricsRecord{"eval", *report_.evaluation};
    enter(Phase::kSaving);
    return report;
  }

  // Before the output folder has them, since a job that is finished there does not run again.
  void store_results(OutputStore& store, const std::string& model,
                     const std::string& report) const {
    if (is_present(context_.output.column_profile()))
      store.copy(context_.output.column_profile(), store.folder().column_profile());
    store.copy(model, store.folder().model());
    replace_file(context_.staging.report(), report + '\n');
    store.copy(context_.staging.report(), store.folder().report());
  }

  // The hourly loop saves its own, with each version.
  void save_profile() const {
    const Data& data = job_.data();
    const std::vector<std::string> train(data.train().begin(), data.train().end());
    const SampleOptions options = {.tick = chore_tick(context_)};
    DataProfile sample = sample_columns(data, program_.schema(), train, options);
    if (evaluation_) {
      add_tasks(*evaluation_, sample);
    } else if (report_.training) {
      add_tasks(*last_epoch_, sample);
      discount_training_metrics(sample);
    }
    const DataProfile profile =
        merged(job_.has_warm_start() ? profile_of_model(job_.warm_start()) : DataProfile(), sample);
    if (profile.columns().empty()) return;
    replace_output(context_, context_.output.column_profile(), profile_bytes(profile));
    if (data.validation_fraction() > 0) return;
    for (const std::string& warning :
         compare_files(profile, "training", data, program_.schema(),
                       {data.eval().begin(), data.eval().end()}, options)) {
      log_warning("{}", warning);
    }
  }

  const Job& job_;
  const RankContext& context_;
  JobSetup setup_;
  const Program& program_;
  State state_;
  Progress progress_;
  Report report_;
  std::optional<Statistics> last_epoch_;
  std::optional<Statistics> evaluation_;
};

}  // namespace

std::string run_rank(const Job& job, RankContext context) {
  require_same_program(job, context.group);
  OutputStore store(job.store(), chore_tick(context));
  if (!job.store().empty()) {
    if (context.group.leads()) {
      // Another job may have begun there since this one was submitted, or just before the claim.
      require_own_store(context.output);
      store.take_over(context.output, context.staging);
      require_own_store(context.output);
    }
    context.store = &store;
  }
  // Each try has one checkpoint fewer to choose from.
  while (true) {
    try {
      return RankRun(job, context).run();
    } catch (const TryEarlierCheckpoint&) {  // NOLINT(bugprone-empty-catch)
    }
  }
}

}  // namespace lockstep
