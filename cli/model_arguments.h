#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"
#include "compiler/program.h"
#include "job/job_file.h"

namespace lockstep {

class Scorer;

// `model` is a run's output folder, or a job file that names saved parameters.
Job load_job_of_model(const std::string& model, JobOptions options);
// Empty if the job's program brings its own parameters.
std::string parameter_file(const std::string& model, const Job& job);

// Warns of each of `settings` that `command`, which uses a saved model, has no use for.
void warn_of_idle_settings(const std::vector<std::string>& settings, std::string_view command);

// MODEL and FILE..., for the commands that score rows.
struct ModelArguments {
  std::string command;
  Mode mode = Mode::kEvaluate;
  // Without FILE, it scores the job's held-out rows.
  bool has_default_files = false;

  std::string model;
  std::vector<std::string> files;
  std::vector<std::string> settings;
  std::string device = "auto";
  int64_t ranks = 1;
  // Unless empty, the scores are this layer's values.
  std::string layer;
  // For `recommend`: the items for each row, and a catalogue in place of the job's.
  int64_t top = 0;
  std::string items;
  // Given only to the processes that the command starts for its ranks.
  int64_t rank = 0;
  std::string meeting;

  // With the command's own, which its ranks get too.
  std::vector<Argument> with(std::vector<Argument> own);
  // Loads the model, and calls `use` with a scorer for the files. With several ranks, that happens
  // in each rank's process, and only what rank 0 prints is shown.
  void score(const std::function<void(Scorer&)>& use);
  // Throws InputError if writing `path` would destroy one of the files to score.
  void require_apart(const std::string& path, const Job& job) const;

  std::vector<Argument> own_arguments;

 private:
  Job load() const;
  // Whether `settings` has this field, or one within it.
  bool sets(std::string_view field) const;
  void aim_dump(Job& job) const;
  void start_ranks() const;
};

Argument sample_rows_option(int64_t& rows);

}  // namespace lockstep
