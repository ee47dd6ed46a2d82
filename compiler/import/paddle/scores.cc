#include "compiler/import/paddle/scores.h"

#include <map>

namespace lockstep {
namespace {

using Reading = Score::Reading;

// Keeps the first score of each variable.
class ScoreList {
 public:
  void add(const Score& score) {
    if (labels_.try_emplace(score.variable, score.label).second) scores_.push_back(score);
  }
  const std::vector<Score>& scores() const { return scores_; }
  const std::map<std::string, std::string>& labels() const { return labels_; }

 private:
  std::vector<Score> scores_;
  std::map<std::string, std::string> labels_;
};

}  // namespace

std::vector<Score> find_scores(const ops::SourceProgram& main,
                               const std::vector<std::string>& named) {
  ScoreList of_metrics;
  ScoreList of_losses;
  for (const ops::SourceOp& op : main.ops) {
    const std::string label = op.input("Label");
    if (op.type == "auc") {
      of_metrics.add({op.input("Predict"), Reading::kLastColumn, label});
    } else if (op.type == "log_loss") {
      of_losses.add({op.input("Predicted"), Reading::kAsItIs, op.input("Labels")});
    } else if (op.type == "bce_loss" || op.type.starts_with("cross_entropy")) {
      of_losses.add({op.input("X"), Reading::kAsItIs, label});
    } else if (op.type == "sigmoid_cross_entropy_with_logits") {
      of_losses.add({op.input("X"), Reading::kSigmoid, label});
    } else if (op.type == "softmax_with_cross_entropy") {
      const Reading reading = op.flag("use_softmax", true) ? Reading::kSoftmax : Reading::kAsItIs;
      of_losses.add({op.input("Logits"), reading, label, op.integer("axis", -1)});
    }
  }
  if (named.empty()) return (of_metrics.scores().empty() ? of_losses : of_metrics).scores();

  std::vector<Score> scores;
  for (const std::string& variable : named) {
    scores.push_back({variable});
    for (const ScoreList* known : {&of_losses, &of_metrics}) {
      const auto found = known->labels().find(variable);
      if (found != known->labels().end()) scores.back().label = found->second;
    }
  }
  return scores;
}

}  // namespace lockstep
