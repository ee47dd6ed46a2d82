// The passes that join small collectives into buckets.
#include <algorithm>
#include <map>
#include <optional>

#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;
using Kind = Collective::Kind;

struct BucketRule {
  // Nodes with one key may share a bucket. Those with none go in no bucket.
  std::function<std::optional<int>(const Node&)> key_of;
  // A bucket is closed once it has this much.
  int64_t bytes = 0;
  // Whether a node of that size has a bucket to itself, which spares copying it.
  bool keeps_large_apart = false;
};

// Groups nodes into buckets, in graph order, which is that of the backward pass. A node that needs
// another's result, as a batch norm does, goes in a later bucket.
class Buckets {
 public:
  Buckets(const Graph& graph, const BucketRule& rule)
      : graph_(graph),
        bucket_of_(graph.size(), -1),
        live_(graph.live_nodes()),
        needs_(graph.size(), -1) {
    std::vector<int64_t> bytes;
    std::map<int, int> open;
    for (int id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      for (int input : node.inputs)
        needs_[id] = std::max({needs_[id], needs_[input], bucket_of_[input]});
      const std::optional<int> key = live_[id] ? rule.key_of(node) : std::nullopt;
      if (!key) continue;
      int alone = -1;
      int& current = rule.keeps_large_apart && node.type.bytes() >= rule.bytes
                         ? alone
                         : open.try_emplace(*key, -1).first->second;
      if (current <= needs_[id] || bytes[current] >= rule.bytes) {
        current = static_cast<int>(members_.size());
        members_.emplace_back();
        bytes.push_back(0);
      }
      members_[current].push_back(id);
      bytes[current] += node.type.bytes();
      bucket_of_[id] = current;
    }
  }

  // The members of the node's bucket, or null.
  const std::vector<int>* of(int id) const {
    return bucket_of_[id] < 0 ? nullptr : &members_[bucket_of_[id]];
  }
  // Building a bucket at its first member would move the later members ahead of the nodes between
  // them. Call this first: it copies the members and rewrites those nodes, in their old order.
  void rewrite_up_to_last(int first, Rewriter& rewriter) const {
    for (int id = first; id < of(first)->back(); ++id) {
      if (bucket_of_[id] == bucket_of_[first]) {
        rewriter.graph().set_source(graph_[id].source);
        rewriter.copy(id);
      }
      const bool shares_bucket = of(id) != nullptr && of(id)->size() > 1;
      if (live_[id] && !shares_bucket && needs_[id] < bucket_of_[first]) rewriter(id);
    }
  }

 private:
  const Graph& graph_;
  std::vector<std::vector<int>> members_;
  std::vector<int> bucket_of_;
  std::vector<bool> live_;
  // For each node, the latest bucket whose results it needs.
  std::vector<int> needs_;
};

// An all-reduce that a pass has asked for, such as that of a small table's gradient.
bool is_plain_sum(const Node& node) {
  const auto* op = node.as<Communicate>();
  return op && !op->ordered &&
         op->collective == Collective{Kind::kAllReduce, DType::kF32, node.type.elements()};
}

Graph fuse(const Graph& graph, const CompileOptions& options, int64_t bucket_bytes,
           const std::function<bool(Kind)>& fuses) {
  const auto key_of = [&](const Node& node) -> std::optional<int> {
    const auto* op = node.as<Communicate>();
    // The vote opens the step, so it cannot wait for a bucket.
    if (!op || op->ordered || node.type.batched() || is_vote(graph, node)) return std::nullopt;
    const auto& [kind, dtype, count, reduction, root, ring] = op->collective;
    // Packing computes in floating point, which would round a table's keys.
    if (dtype == DType::kU32) return std::nullopt;
    if (!fuses(kind) || ring.id != 0 || !ring.members.empty()) return std::nullopt;
    return static_cast<int>(kind) << 16 | static_cast<int>(dtype) << 8 |
           static_cast<int>(reduction);
  };
  const Buckets buckets(graph, {key_of, bucket_bytes, true});
  std::map<int, Tensor> results;
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const std::vector<int>* members = buckets.of(id);
    if (!members || members->size() == 1) return {};
    if (results.contains(id)) return results.at(id);
    buckets.rewrite_up_to_last(id, rewriter);
    // Where a collective has a block for each rank, the bucket has a row for each.
    const Collective& fused = graph[id].as<Communicate>()->collective;
    const bool has_blocks = fused.kind == Kind::kReduceScatter || fused.kind == Kind::kAllToAll;
    const int64_t rows_given = has_blocks ? options.ranks : 1;
    Tensors pieces;
    for (int member : *members) {
      pieces.push_back(reshape(rewriter(graph[member].inputs[0]), {rows_given, -1}));
    }
    rewriter.graph().set_source("bucket");
    const Tensor all = communicate(concat(pieces, 1), fused, options.ranks);
    int64_t begin = 0;
    for (int member : *members) {
      const int64_t end = begin + graph[member].as<Communicate>()->collective.count;
      results[member] = reshape(slice(all, 1, begin, end), graph[member].type.dims);
      begin = end;
    }
    return results.at(id);
  });
}

}  // namespace

Graph make_data_parallel(const Graph& graph, const CompileOptions& options) {
  if (options.ranks == 1) {
    return Rewriter::run(graph, [&](Rewriter& rewriter, int id) {
      return is_vote(graph, graph[id]) ? rewriter(graph[id].inputs[0]) : Tensor{};
    });
  }
  const auto key_of = [&](const Node& node) -> std::optional<int> {
    if (!is_partial(graph, node) && !is_plain_sum(node)) return std::nullopt;
    // Every update waits for the loss, which must not wait for the last small gradient.
    const bool goes_first = options.save_memory && node.type.elements() == 1;
    return 2 * static_cast<int>(node.type.dtype) + (goes_first ? 1 : 0);
  };
  const Buckets buckets(graph, {key_of, options.bucket_bytes, options.save_memory});
  std::map<int, Tensor> totals;
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    if (!buckets.of(id)) return {};
    if (totals.contains(id)) return totals.at(id);
    const std::vector<int>& members = *buckets.of(id);
    if (options.save_memory) buckets.rewrite_up_to_last(id, rewriter);
    Tensors pieces;
    for (int member : members) {
      rewriter.graph().set_source(graph[member].source);
      const Node& node = graph[member];
      pieces.push_back(
          reshape(is_plain_sum(node) ? rewriter(node.inputs[0]) : rewriter.copy(member), {-1}));
    }
    rewriter.graph().set_source("bucket");
    const Tensor summed = communicate(concat(pieces, 0), {Kind::kAllReduce});
    int64_t begin = 0;
    for (int member : members) {
      const TensorType& type = graph[member].type;
      totals[member] = reshape(slice(summed, 0, begin, begin + type.elements()), type.dims);
      begin += type.elements();
    }
    return totals.at(id);
  });
}

Graph fuse_collectives(const Graph& graph, const CompileOptions& options) {
  return fuse(graph, options, options.bucket_bytes, [&](Kind kind) {
    return kind == Kind::kAllReduce || kind == Kind::kReduceScatter ||
           (kind == Kind::kAllGather && options.fuse_broadcasts);
  });
}

Graph fuse_exchanges(const Graph& graph, const CompileOptions& options) {
  // Up to here, packing and unpacking cost less than another collective's latency.
  return fuse(graph, options, 4 * options.bucket_bytes,
              [](Kind kind) { return kind == Kind::kAllToAll; });
}

}  // namespace lockstep
