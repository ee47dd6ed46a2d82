#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "core/batch.h"
#include "core/state_spec.h"

namespace lockstep {

class Graph;

enum class Mode : uint8_t { kTrain, kEvaluate, kPredict };

// The outputs that Program::build must name.
inline constexpr const char* kLossOutput = "loss";      // kTrain: one element, the batch's loss
inline constexpr const char* kScoresOutput = "scores";  // otherwise: [rows, n] probabilities
inline constexpr const char* kLabelsOutput = "labels";  // kEvaluate: [rows, 1]; above 0 is positive

// kEvaluate, for a model that ranks a catalogue: [rows, width], each row's vector.
inline constexpr const char* kQueriesOutput = "queries";
// An output whose name is this and a reason holds one f32. Unless that is 0, the step's results are
// wrong for that reason, and the run ends.
inline constexpr std::string_view kRefusalPrefix = "refusal/";

// A label that the model predicts.
struct Target {
  std::string name;
  // Its score is a value rather than a probability.
  bool regression = false;
  // kPredict gives the logit of the probability that the other modes give.
  bool predicts_logit = false;
  // There is no label, only an item to rank. A score is that item's logit.
  bool is_item = false;
};

// Of a model that scores an item by the dot product of two layers.
struct Retrieval {
  static constexpr const char* kUserLayer = "user";
  static constexpr const char* kItemLayer = "item";

  // The sparse field with a row's item. In a sequence, it is the last id.
  int item = 0;
  // The fields that list the items which a row has had already.
  std::vector<int> history;
  // Training draws this many negatives from the catalogue, or takes all of it if this is 0.
  std::optional<int64_t> negatives;
};

// A model and its optimizer, from a preset or an import. Evaluation reads the last score column.
class Program {
 public:
  virtual ~Program() = default;

  virtual const BatchSchema& schema() const = 0;
  // Adds one step to an empty graph, which knows the schema and the row capacity.
  virtual void build(Graph& graph, Mode mode) const = 0;
  // The kPredict step for a server that has only f32.
  virtual void build_served(Graph& graph) const { build(graph, Mode::kPredict); }
  // Whether the kPredict step dumps what it computes from labels, so that rows must have them.
  virtual bool dumps_labels() const { return false; }
  // Throws InputError if it has no kEvaluate step, which is better found before training.
  virtual void require_evaluable() const {}
  // One for each column of the labels, and of the last columns of the scores.
  virtual std::vector<Target> targets() const { return {Target{}}; }
  // Saved tensors, by state name, that replace the initializers' values.
  virtual std::map<std::string, HostTensor> saved_values() const { return {}; }
  // For each further name that a model file must give a parameter, its first.
  virtual std::map<std::string, std::string> aliases() const { return {}; }
  // Rows a step in each lane, if the program fixes that.
  virtual int64_t lane_batch_size() const { return 0; }

  virtual std::optional<Retrieval> retrieval() const { return std::nullopt; }

  // A program whose kPredict scores are that layer's values, and which has only the states and
  // reads only the fields that the layer needs. Throws InputError if there is no such layer.
  virtual std::unique_ptr<Program> up_to_layer(const std::string& /*name*/) const {
    throw InputError(
        "--layer is for presets and lists of layers. An imported model gives what it was exported "
        "with");
  }
};

}  // namespace lockstep
