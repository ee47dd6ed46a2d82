// One rank's epochs: from the first weights or the newest checkpoint to the last checkpoint.
#pragma once

#include <optional>

#include "proto/checkpoint.pb.h"
#include "worker/checkpoint/checkpointer.h"
#include "worker/job_setup.h"
#include "worker/observers/observer.h"
#include "worker/rank.h"
#include "worker/report.h"
#include "worker/supervision.h"

namespace lockstep {

class TrainingRun {
 public:
  // All ranks make one. It declares and fills `state`.
  TrainingRun(const Job& job, const Program& program, const RankContext& context, State& state);

  // Fills in the report's steps, rows, loss and rate. After a vote to stop, it saves and then
  // throws an Error whose status is kStopped.
  void train(Report& report);

  const Progress& progress() const { return progress_; }

 private:
  FeedOptions resumed_feed_options(const Program& program) const;
  void load_first_weights(const Program& program, State& state) const;
  void train_epoch();
  void observe(const CommittedStep& step);
  void enter(Phase phase);
  // Sums the ranks' counts, and checks what no single rank can.
  RowCounts count_rows();
  void save(Checkpointer::Occasion occasion);

  const Job& job_;
  const RankContext& context_;
  Placement placement_;
  Checkpointer checkpointer_;
  TrainingPosition position_;
  Feed feed_;
  Supervision::InputWatch watch_;
  Trainer trainer_;
  Observers observers_;
  Progress progress_;
  // Since this process's first step.
  std::optional<Clock::time_point> first_step_;
  int64_t timed_rows_ = 0;
};

// Where a rank saves the rows that it rejects. `kind` is "train" or "eval".
std::string rejected_rows_path(const RankContext& context, const char* kind);

}  // namespace lockstep
