#include "cli/model_arguments.h"

#include <filesystem>

#include "comm/backend.h"
#include "proto/job.pb.h"
#include "worker/evaluation.h"
#include "worker/job/job_file.h"
#include "worker/model_file.h"

namespace lockstep {

namespace fs = std::filesystem;

Job load_job_of_model(const std::string& model, const JobOptions& options) {
  if (!fs::is_directory(model)) return load_job(model, options);
  if (!fs::exists(fs::path(model) / kModelFileName)) {
    throw InputError("{} holds no {}; give the output folder of a run that has finished", model,
                     kModelFileName);
  }
  return load_job(fs::path(model) / "job.pbtxt", options);
}

std::string parameter_file(const std::string& model, const Job& job) {
  if (fs::is_directory(model)) return fs::path(model) / kModelFileName;
  if (job.has_warm_start()) {
    const fs::path start = job.warm_start();
    return fs::is_directory(start) ? start / kModelFileName : start;
  }
  if (job.paddle().has_params()) return {};
  throw InputError(
      "{} names no saved parameters; give the output folder of a run, or set "
      "`warm_start` or `paddle.params`",
      model);
}

std::vector<Argument> ModelArguments::arguments() {
  return {
      {.name = "MODEL",
       .value = &model,
       .help = "A run's output folder, or a job file that names saved parameters",
       .required = true},
      {.name = "FILE", .value = &files, .help = "Data, in the job's format", .required = true},
      {.name = "--set",
       .value = &settings,
       .help = "Change a field of the job",
       .placeholder = "FIELD=VALUE"},
      {.name = "--device",
       .value = &device,
       .help = "auto, cpu, cuda or cuda:N",
       .placeholder = "D"},
  };
}

void ModelArguments::score(Mode mode, const std::function<void(Scorer&)>& use) const {
  // The training files may be long gone, so the files to score stand in for them.
  Job job = load_job_of_model(model, {.set = settings, .train = files, .eval = files});
  // Scores are matched with rows by their order, so no row may be skipped.
  if (mode == Mode::kPredict) job.mutable_data()->clear_max_bad_rows();
  const std::string parameters = parameter_file(model, job);
  const std::unique_ptr<Program> program = import_program(job);
  const std::unique_ptr<Device> opened = open_device(choose_device(parse_device_request(device)));
  State state(*opened);
  Scorer scorer(job, *program, mode, *opened, nullptr, state);
  load_saved_values(state, *program);
  if (!parameters.empty()) load_model(state, parameters, !job.has_paddle());
  use(scorer);
}

}  // namespace lockstep
