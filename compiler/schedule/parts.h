// Cuts a step into parts that are lowered on their own. A pass over the rows has one part for each
// micro-batch, and the parts between passes hold the rest. One pass will do unless rows need a sum
// over all rows, as in a batch norm; the next pass then computes again what it needs of the last.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/graph.h"
#include "core/plan.h"

namespace lockstep {

struct Part {
  Graph graph;
  // Null between passes.
  const MicroBatch* rows = nullptr;
  // The passes before it.
  int passes = 0;
  // Nodes whose rows it leaves for the whole batch's buffer.
  std::vector<int> spilled;
  // Its own node for each of the step's that it has.
  std::map<int, int> values;
};

// In the order in which they run. The last has all the effects.
std::vector<Part> cut_into_parts(const Graph& graph, const std::vector<MicroBatch>& pieces);

// Values pass between parts as states of these names, which become arena buffers.
std::string carried_name(int id, int64_t piece = -1);

}  // namespace lockstep
