#include <map>

#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;
using Kind = Collective::Kind;

struct Hierarchy {
  // This rank's host, and the ranks that have its place on the others.
  std::vector<int> within;
  std::vector<int> between;
};

// Empty unless there are several hosts, each with the same several ranks.
Hierarchy hierarchy_of(const CompileOptions& options) {
  std::map<int, std::vector<int>> by_host;
  for (int rank = 0; rank < std::ssize(options.hosts); ++rank)
    by_host[options.hosts[rank]].push_back(rank);
  if (by_host.size() < 2) return {};
  Hierarchy hierarchy{by_host.at(options.hosts[options.rank])};
  const int place = Ring{0, hierarchy.within, options.rank}.place();
  for (const auto& [host, ranks] : by_host) {
    if (ranks.size() < 2 || ranks.size() != hierarchy.within.size()) return {};
    hierarchy.between.push_back(ranks[place]);
  }
  return hierarchy;
}

// Each rank of a host sums one run over the host, and then over the hosts.
Tensor sum_by_hosts(Tensor x, const Ring& within, const Ring& between) {
  const TensorType type = x.type();
  const int64_t run = ceil_div(type.elements(), within.size());
  Tensor sums = pad(reshape(x, {-1}), 0, run * within.size());
  sums = communicate(sums, {.kind = Kind::kReduceScatter, .ring = within}, within.size());
  sums = communicate(sums, {.kind = Kind::kAllReduce, .ring = between});
  sums = communicate(sums, {.kind = Kind::kAllGather, .ring = within}, within.size());
  return reshape(slice(sums, 0, 0, type.elements()), type.dims);
}

}  // namespace

bool has_hierarchy(const CompileOptions& options) { return !hierarchy_of(options).within.empty(); }

// Ring ids that are equal modulo `rings` share a stream.
Graph route_collectives(const Graph& graph, const CompileOptions& options) {
  const Hierarchy hierarchy = hierarchy_of(options);
  int dealt = 0;
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    const auto* op = node.as<Communicate>();
    if (!op || op->ordered || node.type.batched() || is_vote(graph, node)) return {};
    const Tensor x = rewriter(node.inputs[0]);
    const int ring = dealt++ % options.rings;
    Collective routed = op->collective;
    // Only gradients are worth three collectives. A table's status is a few i64.
    const bool is_bucket = routed.kind == Kind::kAllReduce && routed.reduction == Reduction::kSum &&
                           routed.dtype != DType::kI64;
    if (is_bucket && !hierarchy.within.empty()) {
      return sum_by_hosts(x, {ring + options.rings, hierarchy.within, options.rank},
                          {ring + 2 * options.rings, hierarchy.between, options.rank});
    }
    routed.ring = {.id = ring, .rank = options.rank};
    return emit(rewriter.graph(), Communicate{routed}, {x}, node.type);
  });
}

}  // namespace lockstep
