#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace lockstep {

class Job;

// JOB, --set, --train and --eval, which every command that takes a job shares.
struct JobArguments {
  std::string path;
  std::vector<std::string> settings;
  std::vector<std::string> train;
  std::vector<std::string> eval;

  // These and the command's own.
  std::vector<Argument> with(const std::vector<Argument>& others);
  // The resolved job.
  Job load(bool needs_data = true) const;
  Job load_to_train_in(const std::string& output) const;
};

}  // namespace lockstep
