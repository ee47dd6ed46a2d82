#include "worker/results/importance.h"

#include "base/json.h"
#include "cli/commands.h"
#include "cli/model_arguments.h"

namespace lockstep {
namespace {

void print_importances(Scorer& scorer, int64_t rows) {
  if (scorer.job().data().eval().empty()) {
    throw InputError("the job has no held-out rows; name some labelled files after MODEL");
  }
  if (scorer.program().retrieval() && scorer.job().data().label().empty()) {
    throw InputError("importance needs labels, and this model has none; `eval` gives its metrics");
  }
  scorer.sample(rows);
  const Importances importances = measure_importances(scorer);
  if (importances.tasks.empty()) {
    throw InputError(
        "no label varies in the {} rows that were scored, so there is no metric to lose. Give rows "
        "of both classes",
        importances.rows);
  }
  fmt::print("{}\n", json_line(importances));
}

}  // namespace

Command importance_command() {
  auto model = std::make_shared<ModelArguments>(
      ModelArguments{.command = "importance", .has_default_files = true});
  auto rows = std::make_shared<int64_t>(kUsualSampleRows);
  return {"importance", "Print how much a model's metric falls without each input, as JSON",
          model->with({sample_rows_option(*rows)}), [model, rows] {
            model->score([&](Scorer& scorer) { print_importances(scorer, *rows); });
            return ExitStatus::kDone;
          }};
}

}  // namespace lockstep
