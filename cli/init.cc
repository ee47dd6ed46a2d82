#include <memory>

#include "cli/commands.h"
#include "worker/survey/draft_job.h"

namespace lockstep {

Command init_command() {
  auto request = std::make_shared<DraftRequest>();
  return {"init",
          "Print a working job for a data file",
          {{.name = "FILE",
            .value = &request->file,
            .help = "The training rows: a file, a folder or a glob",
            .required = true},
           {.name = "--label",
            .value = &request->label,
            .help = "The column to predict; its number from 1, if there is no header",
            .placeholder = "NAME",
            .required = true},
           {.name = "--positive",
            .value = &request->positive,
            .help = "A positive value of the label; can be repeated",
            .placeholder = "VALUE"},
           {.name = "--eval",
            .value = &request->eval_file,
            .help = "Held-out rows",
            .placeholder = "FILE"}},
          [request] {
            fmt::print("{}", draft_job(*request));
            return ExitStatus::kDone;
          }};
}

}  // namespace lockstep
