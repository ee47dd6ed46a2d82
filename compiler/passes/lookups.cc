#include <map>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {

Graph fuse_lookups(const Graph& graph, const CompileOptions&) {
  const std::vector<bool> live = graph.live_nodes();
  std::map<std::vector<int>, primitive::Lookup> by_table;
  std::map<int, int64_t> first_bag;
  for (int id = 0; id < graph.size(); ++id) {
    const auto* lookup = graph[id].as<primitive::Lookup>();
    if (!lookup || !live[id] || graph[id].type.extent.is_list()) continue;
    std::vector<BagSource>& bags = by_table[graph[id].inputs].bags;
    first_bag[id] = std::ssize(bags);
    bags.insert(bags.end(), lookup->bags.begin(), lookup->bags.end());
  }
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (!first_bag.contains(id)) return {};
    const primitive::Lookup& fused = by_table.at(node.inputs);
    const Tensor table = rewriter(node.inputs[0]);
    TensorType type = node.type;
    type.dims[1] = std::ssize(fused.bags) * table.dim(1);
    const int64_t begin = first_bag.at(id) * table.dim(1);
    return slice(emit(rewriter.graph(), fused, rewriter.inputs(id), type), 1, begin,
                 begin + node.type.dims[1]);
  });
}

}  // namespace lockstep
