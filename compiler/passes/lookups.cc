// The passes that choose how a lookup runs.
#include <map>
#include <set>

#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;

// A stack stores the narrower type at once.
Tensor in_bf16(Tensor x) {
  const TensorType narrow{DType::kBF16, x.dims(), x.type().extent};
  const bool is_stack = node_of(x).is<Stack>();
  return cast(is_stack ? emit(*x.graph, Stack{}, inputs_of(x), narrow) : cast(x, narrow.dtype),
              x.type().dtype);
}

}  // namespace

Graph fuse_lookups(const Graph& graph, const CompileOptions&) {
  const std::vector<bool> live = graph.live_nodes();
  std::map<std::vector<int>, Lookup> by_table;
  std::map<int, int64_t> first_bag;
  for (int id = 0; id < graph.size(); ++id) {
    const auto* lookup = graph[id].as<Lookup>();
    if (!lookup || !live[id] || graph[id].type.extent.is_list()) continue;
    std::vector<BagSource>& bags = by_table[graph[id].inputs].bags;
    first_bag[id] = std::ssize(bags);
    bags.insert(bags.end(), lookup->bags.begin(), lookup->bags.end());
  }
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (!first_bag.contains(id)) return {};
    const Lookup& fused = by_table.at(node.inputs);
    const Tensor table = rewriter(node.inputs[0]);
    TensorType type = node.type;
    type.dims[1] = std::ssize(fused.bags) * table.dim(1);
    const int64_t begin = first_bag.at(id) * table.dim(1);
    return slice(emit(rewriter.graph(), fused, rewriter.inputs(id), type), 1, begin,
                 begin + node.type.dims[1]);
  });
}

// Counts and frozen tables stay exact. An exchange has decided the same by its rows' type.
Graph narrow_lookups(const Graph& graph, const CompileOptions& options) {
  std::set<int> trained;
  for (int id = 0; id < graph.size(); ++id) {
    const auto* update = graph[id].as<UpdateRows>();
    if (update && update->counted_columns == 0) trained.insert(graph[id].inputs[1]);
  }
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (node.is<Lookup>() && (trained.contains(node.inputs[0]) || is_cast(graph[node.inputs[0]])))
      return in_bf16(rewriter.copy(id));
    const bool sums_rows = node.is<UpdateRows>()
                               ? trained.contains(node.inputs[1])
                               : node.is<ScatterRows>() && node.type.dtype == DType::kBF16;
    // Micro-batches collect their rows of the gradient in f32.
    if (!sums_rows || options.micro_batches > 1) return {};
    const Node& gradient = graph[node.inputs[0]];
    if (!gradient.type.batched() && !gradient.is<Stack>()) return {};
    Tensors inputs = rewriter.inputs(id);
    inputs[0] = in_bf16(inputs[0]);
    return emit(rewriter.graph(), node.op, inputs, node.type);
  });
}

}  // namespace lockstep
