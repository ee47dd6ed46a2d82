#include "compiler/import/paddle/scores.h"

#include <algorithm>

namespace lockstep {
namespace {

using Reading = Score::Reading;

void add_once(std::vector<Score>& scores, const Score& score) {
  if (std::ranges::find(scores, score.variable, &Score::variable) == scores.end()) {
    scores.push_back(score);
  }
}

}  // namespace

std::vector<Score> find_scores(const ops::SourceProgram& main,
                               const std::vector<std::string>& named) {
  std::vector<Score> of_metrics;
  std::vector<Score> of_losses;
  for (const ops::SourceOp& op : main.ops) {
    const std::string label = op.input("Label");
    if (op.type == "auc") {
      add_once(of_metrics, {op.input("Predict"), Reading::kLastColumn, label});
    } else if (op.type == "log_loss") {
      add_once(of_losses, {op.input("Predicted"), Reading::kAsItIs, op.input("Labels")});
    } else if (op.type == "bce_loss" || op.type.starts_with("cross_entropy")) {
      add_once(of_losses, {op.input("X"), Reading::kAsItIs, label});
    } else if (op.type == "sigmoid_cross_entropy_with_logits") {
      add_once(of_losses, {op.input("X"), Reading::kSigmoid, label});
    } else if (op.type == "softmax_with_cross_entropy") {
      const Reading reading = op.flag("use_softmax", true) ? Reading::kSoftmax : Reading::kAsItIs;
      add_once(of_losses, {op.input("Logits"), reading, label});
    }
  }
  if (named.empty()) return of_metrics.empty() ? of_losses : of_metrics;

  std::vector<Score> scores;
  for (const std::string& variable : named) {
    scores.push_back({variable});
    for (const std::vector<Score>* known : {&of_losses, &of_metrics}) {
      const auto found = std::ranges::find(*known, variable, &Score::variable);
      if (found != known->end()) scores.back().label = found->label;
    }
  }
  return scores;
}

}  // namespace lockstep
