#include "frontends/import.h"

#include "frontends/layers/presets.h"
#include "frontends/paddle/import.h"
#include "frontends/torch/import.h"
#include "proto/job.pb.h"

namespace lockstep {

std::unique_ptr<Program> import_program(const Job& job, const TrainerSettings& settings, int rank,
                                        int ranks) {
  if (job.has_torch()) return import_torch(job, watched_by(job, settings));
  return job.has_paddle() ? import_paddle(job, settings, rank, ranks)
                          : import_preset(job, watched_by(job, settings));
}

std::unique_ptr<Program> import_program(const Job& job) {
  return import_program(job, read_trainer_settings(job), 0, 0);
}

std::vector<std::string> import_warnings(const Job& job, const TrainerSettings& settings) {
  std::vector<std::string> warnings = settings.warnings;
  if (job.has_paddle()) add_paddle_warnings(job, settings, warnings);
  if (job.has_model()) add_idle_model_fields(job, warnings);
  return warnings;
}

}  // namespace lockstep
