#include "compiler/passes/analysis.h"

#include <algorithm>

#include "compiler/emit.h"

namespace lockstep {

using namespace primitive;

Tensor find_output(Graph& graph, const std::string& name) {
  for (int id = 0; id < graph.size(); ++id) {
    const auto* named = graph[id].as<Output>();
    if (named && named->name == name) return input_of({&graph, id}, 0);
  }
  return {};
}

bool is_cast(const Node& node) { return node.as<Map>() && node.as<Map>()->op == ScalarOp::kCopy; }

bool only_moves(const Node& node) {
  return node.is<Reshape, Regroup, Slice, Transpose, Broadcast>();
}

bool is_partial(const Graph& graph, const Node& node) {
  return match(
      node.op,
      [&](const OneOf<Reduce, Matmul, SegmentReduce, SecondResult> auto&) {
        return graph[node.inputs[0]].type.batched() && !node.type.batched();
      },
      // ScatterRows and UpdateRows sum over rows too, but they get the rows of all ranks.
      [](const OneOf<Input, State, Constant, Iota, Random, BagSize, Reshape, Regroup, Slice,
                     Transpose, Broadcast, Concat, Map, SliceMatmul, Lookup, CustomGradient,
                     Communicate, ListEntries, Stack, Index, Gather, Attention, AttentionGradient,
                     CandidateSoftmax, CandidateGradient, ScatterRows, UpdateRows, TableCall,
                     Assign, Output> auto&) { return false; });
}

bool is_vote(const Graph& graph, const Node& node) {
  return node.is<Communicate>() && !node.is_effect() &&
         graph[node.inputs[0]].op == Primitive(Input{Input::Section::kVotes});
}

bool is_thin_matmul(const Graph& graph, const Node& node) {
  constexpr int64_t kThinSide = 2;
  const auto is_thin = [&](int input) {
    const TensorType& type = graph[input].type;
    return type.dims[1] <= kThinSide || (!type.batched() && type.dims[0] <= kThinSide);
  };
  return is_thin(node.inputs[0]) || is_thin(node.inputs[1]);
}

std::vector<bool> needed_by_rows(const Graph& graph) {
  const std::vector<bool> live = graph.live_nodes();
  std::vector<int> batched;
  for (int id = 0; id < graph.size(); ++id) {
    if (live[id] && graph[id].type.batched()) batched.push_back(id);
  }
  return graph.ancestors_of(batched);
}

std::vector<bool> find_tables(const Graph& graph) {
  std::vector<bool> tables(graph.states().size());
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.is<Lookup, UpdateRows>()) continue;
    for (int input : node.inputs) {
      if (const auto* table = graph[input].as<State>()) tables[table->index] = true;
    }
  }
  for (size_t index = 0; index < tables.size(); ++index) {
    if (!graph.states()[index].parts.empty()) tables[index] = true;
  }
  return tables;
}

bool can_be_sharded(const TensorType& type, int ranks) {
  return ranks > 1 && !type.batched() &&
         type.elements() >= std::max<int64_t>(8, int64_t{ranks} * ranks);
}

}  // namespace lockstep
