#include <set>

#include "cli/commands.h"
#include "cli/model_arguments.h"
#include "worker/results/predictions.h"

namespace lockstep {

Command predict_command() {
  auto model = std::make_shared<ModelArguments>(ModelArguments{"predict", Mode::kPredict});
  auto request = std::make_shared<PredictionRequest>();
  return {
      "predict", "Print a model's scores, one line per row, in input order",
      model->with({{"--keep", &request->kept,
                    "A column of the input to print before the scores; can be repeated", "COLUMN"},
                   {"--layer", &model->layer,
                    "Prints this layer's values, and reads only the columns that it needs", "NAME"},
                   {"--header", &request->header, "Starts with a line of column names"},
                   {"--to", &request->path,
                    "Writes a file: Parquet if it ends in .parquet, CSV if in .csv, and otherwise "
                    "tab-separated",
                    "FILE"}}),
      [model, request] {
        if (std::set(request->kept.begin(), request->kept.end()).size() < request->kept.size()) {
          throw InputError("--keep names a column twice; name it once");
        }
        model->score([&](Scorer& scorer) {
          model->require_apart(request->path, scorer.job());
          write_predictions(scorer, *request);
        });
        return ExitStatus::kDone;
      }};
}

}  // namespace lockstep
