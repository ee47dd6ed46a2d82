#include <memory>

#include "cli/commands.h"
#include "cli/model_arguments.h"
#include "runtime/ranker.h"
#include "worker/results/predictions.h"

namespace lockstep {

Command recommend_command() {
  auto model = std::make_shared<ModelArguments>(
      ModelArguments{.command = "recommend", .mode = Mode::kPredict, .top = 10});
  auto kept = std::make_shared<std::vector<std::string>>();
  return {
      "recommend", "Print each row's best items, best first, leaving out those of its history",
      model->with({{.name = "--top",
                    .value = &model->top,
                    .help = "Items for each row",
                    .placeholder = "K",
                    .minimum = 1,
                    .maximum = Ranker::kMaxTop},
                   {"--items", &model->items,
                    "The catalogue to rank. Default: the job's data.items", "FILE"},
                   {"--keep", kept.get(),
                    "A column of the input to print before the items; can be repeated", "COLUMN"}}),
      [model, kept] {
        model->score([&](Scorer& scorer) { print_recommendations(scorer, *kept); });
        return ExitStatus::kDone;
      }};
}

}  // namespace lockstep
