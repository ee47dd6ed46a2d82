#include <filesystem>

#include "cli/commands.h"
#include "compiler/import/paddle/parameter_folder.h"
#include "core/log.h"
#include "proto/job.pb.h"
#include "worker/job/job_file.h"
#include "worker/model_file.h"
#include "worker/safetensors.h"

namespace lockstep {
namespace {

struct Options {
  std::string model;
  std::string format;
  std::string folder;
};

void export_parameters(const Options& options) {
  const std::filesystem::path run = options.model;
  const std::string model_file = run / kModelFileName;
  std::error_code ignored;
  if (!std::filesystem::exists(model_file, ignored)) {
    throw InputError("{} holds no {}; give the output folder of a run that has finished",
                     options.model, kModelFileName);
  }
  // No data is read, and the run's may be long gone, so a file that exists stands in for it.
  const Job job = load_job(run / "job.pbtxt", {.train = {model_file}, .eval = {model_file}});
  if (!job.has_paddle()) {
    throw InputError("{} is a preset's run, so no Paddle program would load it; use its {}",
                     options.model, kModelFileName);
  }
  const SafetensorsReader saved(model_file);
  const int count = write_parameter_folder(
      job, options.folder, [&](const std::string& name) { return saved.read(name); });
  log_info("wrote {} parameters to {}", count, options.folder);
}

}  // namespace

Command export_command() {
  auto options = std::make_shared<Options>();
  return {"export",
          "Write a Paddle program's trained parameters for Paddle to load",
          {{.name = "MODEL",
            .value = &options->model,
            .help = "A run's output folder",
            .required = true},
           {.name = "--format",
            .value = &options->format,
            .help = "paddle: one file a tensor",
            .placeholder = "FORMAT",
            .required = true,
            .choices = {"paddle", "paddle-params"}},
           {.name = "--to",
            .value = &options->folder,
            .help = "The folder to write",
            .placeholder = "DIR",
            .required = true}},
          [options] {
            export_parameters(*options);
            return ExitStatus::kDone;
          }};
}

}  // namespace lockstep
