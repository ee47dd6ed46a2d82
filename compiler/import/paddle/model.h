#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/import/paddle/backward.h"
#include "compiler/import/paddle/scores.h"
#include "compiler/import/paddle/slots.h"
#include "compiler/import/paddle/stored_variables.h"
#include "compiler/import/paddle/watched.h"

namespace lockstep {

// All that a job's Paddle files say, checked and ready to lower.
struct PaddleModel {
  // Without feeds, fetches, skipped ops, data parallelism and the chain rule's ops.
  ops::SourceProgram main;
  std::optional<Backward> backward;
  // "" if the program cannot be trained.
  std::string loss;
  // Whether it came with optimizer ops, even if the TrainerDesc skips them.
  bool has_optimizer = false;
  // Of the fleet that it was written for. The fleet's loss is the mean of theirs.
  int ranks = 1;
  std::vector<Score> scores;
  Watched watched;
  Slots slots;
  StoredVariables stored;
  ops::Environment environment;

  std::vector<std::string> score_variables() const;
};

PaddleModel read_paddle_model(const Job& job);

}  // namespace lockstep
