// A training step that is drawn from a seed: a random graph of all the builder's operations, its
// gradients, and updates of its weights and tables.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/program.h"
#include "core/batch_lists.h"
#include "tests/runtime/graph_runner.h"

namespace lockstep::test {

class RandomProgram final : public Program {
 public:
  // If `smooth`, the loss has a derivative, which each state then loses in the step.
  explicit RandomProgram(uint32_t seed, bool smooth = false);

  const BatchSchema& schema() const override { return schema_; }
  // The same operations at any row capacity.
  void build(Graph& graph, Mode mode) const override;

  Graph graph(int64_t row_capacity) const;
  // A first value for each state.
  std::map<std::string, Array> states() const;
  // Rows `first` to `end` of an endless supply.
  Rows rows(int64_t first, int64_t end) const;

  // No row has more ragged words than this.
  static constexpr int64_t kLongestSequence = 75;
  static constexpr int64_t kMostRaggedWords = int64_t{5} * 6 * 2 + 2 * kLongestSequence;

  // From this seed on, programs also read two parallel sequences, and draw negatives.
  static constexpr uint32_t kFirstWithSequences = 1000;
  bool has_sequences() const { return seed_ >= kFirstWithSequences; }
  ListSizes list_sizes() const { return {.drawn = std::ssize(rows(0, 0).drawn)}; }

 private:
  uint32_t seed_;
  bool smooth_;
  BatchSchema schema_;
};

// The first `usual` seeds and half as many with sequences, or those that LOCKSTEP_SEEDS=FIRST-LAST
// names.
std::vector<uint32_t> seeds(uint32_t usual);

}  // namespace lockstep::test
