#include "serving/export/export.h"

#include <fmt/format.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/model_arguments.h"
#include "data/statistics.h"
#include "frontends/import.h"
#include "frontends/paddle/parameter_folder.h"
#include "proto/job.pb.h"
#include "store/stored_format.h"
#include "store/versions.h"

namespace lockstep {
namespace {

struct ExportArguments {
  std::string model;
  std::string format;
  std::string folder;
  std::string layer;
  std::vector<std::string> settings;
};

void export_parameters(const ExportArguments& options, const Job& job,
                       const std::string& parameters) {
  if (!job.has_paddle()) {
    throw InputError("{} has no Paddle program that would load its parameters; use --format paddle",
                     options.model);
  }
  if (parameters.empty()) {
    throw InputError("{} has only Paddle's own parameters; give the output folder of a run",
                     options.model);
  }
  if (std::error_code absent;
      std::filesystem::equivalent(options.folder, job.paddle().params(), absent)) {
    throw InputError("{} holds the weights that this job starts from; choose another --to",
                     options.folder);
  }
  const std::unique_ptr<TensorFile> saved = open_newest_model(parameters);
  const int count = write_parameter_folder(
      job, options.folder, [&](const std::string& name) { return saved->read(name); });
  log_info("wrote {} parameters to {}", count, options.folder);
}

void run_export(const ExportArguments& options) {
  Job job = load_job_of_model(options.model, {.set = options.settings, .needs_data = false});
  warn_of_idle_settings(options.settings, "export");
  if (job.has_warm_start()) fill_statistics(job);
  const std::string parameters = parameter_file(options.model, job);
  if (options.format == "paddle-params") {
    export_parameters(options, job, parameters);
    return;
  }
  std::unique_ptr<Program> program = import_program(job);
  if (!options.layer.empty()) program = program->up_to_layer(options.layer);
  const std::vector<std::string> names =
      export_model(job, *program, parameters, options.format, options.folder);
  log_info("wrote {} to {}", fmt::join(names, ", "), options.folder);
}

}  // namespace

Command export_command() {
  auto options = std::make_shared<ExportArguments>();
  return {"export",
          "Write a model to serve, a description of its inputs and an example client",
          {{.name = "MODEL",
            .value = &options->model,
            .help = "A run's output folder, or a job file that names saved parameters",
            .required = true},
           {.name = "--format",
            .value = &options->format,
            .help = "onnx, paddle (an inference model), or paddle-params (only a Paddle "
                    "program's parameters, one file each)",
            .placeholder = "FORMAT",
            .required = true,
            .choices = {"onnx", "paddle", "paddle-params"}},
           {.name = "--to",
            .value = &options->folder,
            .help = "The folder to write",
            .placeholder = "DIR",
            .required = true},
           {"--layer", &options->layer,
            "Serves this layer's values, from only the inputs that it needs", "NAME"},
           {.name = "--set",
            .value = &options->settings,
            .help = "Sets one of the job's fields; can be repeated",
            .placeholder = "FIELD=VALUE"}},
          [options] {
            run_export(*options);
            return ExitStatus::kDone;
          }};
}

}  // namespace lockstep
