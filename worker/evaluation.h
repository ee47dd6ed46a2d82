// Scores the files in a job's `data.eval`.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "worker/job_setup.h"
#include "worker/metrics/score_statistics.h"

namespace lockstep {

class Scorer {
 public:
  // `mode` is kEvaluate or kPredict. Declares the model's states, for the caller to fill.
  Scorer(const Job& job, const Program& program, Mode mode, Device& device,
         Communicator* communicator, State& state);

  // Where this rank saves rejected rows.
  void set_rejected_path(std::string path) { feed_options_.rejected_path = std::move(path); }

  // Over the rows of all ranks, which all call it. `tick` is called after each step.
  ScoreStatistics evaluate(const std::function<void()>& tick = {});
  // Gives each row's scores, in input order.
  void predict(const std::function<void(std::span<const float>)>& take_row);

 private:
  void run(const std::function<void(const CommittedStep&)>& observe);

  const Job& job_;
  Device& device_;
  Communicator* communicator_;
  FeedOptions feed_options_;
  // Outlives the trainer, whose uploads read its batches.
  std::unique_ptr<Feed> feed_;
  Trainer trainer_;
};

Placement placement_of(const Device& device, const Communicator* communicator);

}  // namespace lockstep
