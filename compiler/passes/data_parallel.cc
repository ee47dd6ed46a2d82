#include <algorithm>
#include <map>

#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;

struct Bucket {
  std::vector<int> members;
  int64_t bytes = 0;
};

// In graph order, which is the order of the backward pass. A sum that needs another's total, as
// batch norms do, goes in a later bucket.
std::vector<Bucket> fill_buckets(const Graph& graph, int64_t bucket_bytes) {
  const std::vector<bool> live = graph.live_nodes();
  std::vector<Bucket> buckets;
  std::map<DType, int> open;
  // For each node, the latest bucket whose totals it needs.
  std::vector<int> needs(graph.size(), -1);
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (int input : node.inputs) needs[id] = std::max(needs[id], needs[input]);
    if (!live[id] || !is_partial(graph, node)) continue;
    int& current = open.try_emplace(node.type.dtype, -1).first->second;
    if (current <= needs[id] || buckets[current].bytes >= bucket_bytes) {
      current = static_cast<int>(buckets.size());
      buckets.emplace_back();
    }
    buckets[current].members.push_back(id);
    buckets[current].bytes += node.type.bytes();
    needs[id] = current;
  }
  return buckets;
}

}  // namespace

Graph make_data_parallel(const Graph& graph, const CompileOptions& options) {
  if (options.ranks == 1) {
    return Rewriter::run(graph, [&](Rewriter& rewriter, int id) {
      return graph[id].as<AllReduce>() ? rewriter(graph[id].inputs[0]) : Tensor{};
    });
  }
  const std::vector<Bucket> buckets = fill_buckets(graph, options.bucket_bytes);
  std::map<int, const Bucket*> bucket_of;
  for (const Bucket& bucket : buckets) {
    for (int member : bucket.members) bucket_of[member] = &bucket;
  }
  std::map<int, Tensor> totals;
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    if (!bucket_of.contains(id)) return {};
    if (totals.contains(id)) return totals.at(id);
    const std::vector<int>& members = bucket_of.at(id)->members;
    std::vector<Tensor> pieces;
    for (int member : members) {
      rewriter.graph().set_source(graph[member].source);
      pieces.push_back(reshape(rewriter.copy(member), {-1}));
    }
    rewriter.graph().set_source("bucket");
    const Tensor packed = concat(pieces, 0);
    const Tensor summed = emit(rewriter.graph(), AllReduce{}, {packed}, packed.type());
    int64_t begin = 0;
    for (int member : members) {
      const TensorType& type = graph[member].type;
      totals[member] = reshape(slice(summed, 0, begin, begin + type.elements()), type.dims);
      begin += type.elements();
    }
    return totals.at(id);
  });
}

}  // namespace lockstep
