#include "frontends/paddle/scores.h"

#include <algorithm>
#include <map>
#include <set>

namespace lockstep {
namespace {

using Reading = Score::Reading;

// Keeps the first score of each variable.
class ScoreList {
 public:
  void add(const Score& score) {
    if (places_.try_emplace(score.variable, scores_.size()).second) scores_.push_back(score);
  }
  const std::vector<Score>& scores() const { return scores_; }
  const Score* find(const std::string& variable) const {
    const auto place = places_.find(variable);
    return place == places_.end() ? nullptr : &scores_[place->second];
  }

 private:
  std::vector<Score> scores_;
  std::map<std::string, size_t> places_;
};

bool gives_probabilities(const ops::SourceOp& op) {
  return op.type == "sigmoid" || op.type == "softmax";
}

// If these inputs hold probabilities, so does the op's last column. Empty for most ops.
std::vector<std::string> sources_of_probability(const ops::SourceOp& op) {
  static const std::set<std::string_view> kKeeping = {"assign",
                                                      "cast",
                                                      "clip",
                                                      "dropout",
                                                      "flatten",
                                                      "flatten2",
                                                      "flatten_contiguous_range",
                                                      "reshape",
                                                      "reshape2",
                                                      "split",
                                                      "squeeze",
                                                      "squeeze2",
                                                      "unsqueeze",
                                                      "unsqueeze2"};
  if (kKeeping.contains(op.type)) return {op.input("X")};
  if (op.type == "slice") return {op.input("Input")};
  if (op.type == "elementwise_mul") return {op.input("X"), op.input("Y")};
  if (op.type == "concat" && !op.inputs_under("X").empty()) return {op.inputs_under("X").back()};
  if (op.type != "scale") return {};
  const double factor = op.number("scale", 1);
  const double start = op.number("bias", 0) * (op.flag("bias_after_scale", true) ? 1 : factor);
  if (std::min(start, start + factor) < 0 || std::max(start, start + factor) > 1) return {};
  return {op.input("X")};
}

// The variables that hold probabilities, each with its label if a loss op shows that.
std::map<std::string, std::string> find_probabilities(const ops::SourceProgram& main,
                                                      const ScoreList& of_losses) {
  std::map<std::string, std::string> labels;
  for (const ops::SourceOp& op : main.ops) {
    const std::vector<std::string> sources = sources_of_probability(op);
    const bool keeps = !sources.empty() && std::ranges::all_of(sources, [&](const auto& name) {
      return labels.contains(name);
    });
    const Score* logit = gives_probabilities(op) ? of_losses.find(op.input("X")) : nullptr;
    for (const std::string& name : op.outputs_under("Out")) {
      if (keeps || gives_probabilities(op)) {
        labels[name] = logit != nullptr ? logit->label : "";
      } else {
        labels.erase(name);
      }
    }
    if (op.type == "softmax_with_cross_entropy") labels[op.output("Softmax")] = op.input("Label");
  }
  return labels;
}

}  // namespace

std::vector<Score> find_scores(const ops::SourceProgram& main,
                               const std::vector<std::string>& named) {
  ScoreList of_metrics;
  ScoreList of_losses;
  // These have no fixed number of values for a row.
  std::set<std::string> selected;
  for (const ops::SourceOp& op : main.ops) {
    if (op.type == "masked_select") selected.insert(op.output("Y"));
    if (selected.contains(op.input("X")) || selected.contains(op.input("Predicted"))) {
      if (!op.type.starts_with("reshape")) selected.insert(op.output("Out"));
      selected.erase("");
      continue;
    }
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

  const std::map<std::string, std::string> probabilities = find_probabilities(main, of_losses);
  std::vector<Score> scores;
  for (const std::string& variable : named) {
    Score& score = scores.emplace_back(Score{variable});
    if (const Score* of_metric = of_metrics.find(variable)) {
      score.label = of_metric->label;
    } else if (const Score* of_loss = of_losses.find(variable)) {
      score = *of_loss;
      score.is_printed_as_logit = score.reading != Reading::kAsItIs;
    } else if (probabilities.contains(variable)) {
      score.label = probabilities.at(variable);
    } else {
      score.is_numeric = true;
    }
  }
  return scores;
}

}  // namespace lockstep
