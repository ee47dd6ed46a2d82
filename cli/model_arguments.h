#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "compiler/program.h"
#include "worker/job/job_file.h"

namespace lockstep {

class Scorer;

// `model` is a run's output folder, or a job file that names saved parameters.
Job load_job_of_model(const std::string& model, const JobOptions& options);
// Empty if the job's program brings its own parameters.
std::string parameter_file(const std::string& model, const Job& job);

// MODEL and FILE..., for the commands that score rows.
struct ModelArguments {
  std::string model;
  std::vector<std::string> files;
  std::vector<std::string> settings;
  std::string device = "auto";

  std::vector<Argument> arguments();
  // Loads the model, and calls `use` with a scorer for the files.
  void score(Mode mode, const std::function<void(Scorer&)>& use) const;
};

}  // namespace lockstep
