#include "worker/rank.h"

#include "core/current_error.h"
#include "core/error.h"
#include "core/file.h"
#include "proto/job.pb.h"
#include "worker/evaluation.h"
#include "worker/model_file.h"
#include "worker/report.h"
#include "worker/same_program.h"
#include "worker/training_run.h"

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
        report_{
            .device = placement_.device, .ranks = placement_.ranks, .restarts = context.restarts} {}

  std::string run() {
    enter(Phase::kCompiling);
    train();
    if (!job_.data().eval().empty()) evaluate();
    return placement_.rank == 0 ? save() : "";
  }

 private:
  void enter(Phase phase) {
    progress_.phase = phase;
    context_.on_progress(progress_);
  }

  void reporting_faults(const std::function<void()>& step_loop) const {
    try {
      step_loop();
    } catch (...) {
      if (current_error().status() != ExitStatus::kStopped) context_.on_fault();
      throw;
    }
  }

  void train() {
    TrainingRun training(job_, *program_, context_, state_);
    reporting_faults([&] { training.train(report_); });
    progress_ = training.progress();
  }

  void evaluate() {
    enter(Phase::kEvaluating);
    Scorer scorer(job_, *program_, Mode::kEvaluate, context_.device, context_.communicator, state_);
    scorer.set_rejected_path(rejected_rows_path(context_, "eval"));
    // Training is saved, so there is no need for a vote: rank 0's word ends the generation.
    const Supervision& supervision = context_.supervision;
    const bool may_stop = placement_.rank == 0 && supervision.checkpoint_step == report_.steps;
    const auto tick = [&] {
      enter(Phase::kEvaluating);
      if (may_stop && supervision.stop_requested) throw Error(ExitStatus::kStopped, "stopped");
    };
    reporting_faults([&] { report_.evaluation = scorer.evaluate(tick); });
  }

  std::string save() {
    enter(Phase::kSaving);
    const std::string report = to_json(report_);
    save_model(state_, context_.staging / kModelFileName, [this] { enter(Phase::kSaving); });
    replace_file(context_.staging / kReportFileName, report + '\n');
    for (const char* name : {kModelFileName, kReportFileName}) {
      move_into_place(context_.staging / name, context_.output / name);
    }
    return report;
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
  require_same_program(job, context.device, context.communicator);
  return RankRun(job, context).run();
}

}  // namespace lockstep
