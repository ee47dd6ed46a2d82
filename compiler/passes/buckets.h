#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "compiler/passes/rewriter.h"

namespace lockstep {

struct BucketRule {
  // Nodes with one key may share a bucket. Those with none go in no bucket.
  std::function<std::optional<int>(const Node&)> key_of;
  // A bucket is closed once it has this much.
  int64_t bytes = 0;
  // Whether a node of that size has a bucket to itself, which spares copying it.
  bool keeps_large_apart = false;
};

// For each node, the members of its bucket, or none. They are filled in graph order, which is that
// of the backward pass. A node that needs another's result, as batch norms do, goes in a later one.
class Buckets {
 public:
  Buckets(const Graph& graph, const BucketRule& rule);

  const std::vector<int>* of(int id) const {
    return bucket_of_[id] < 0 ? nullptr : &members_[bucket_of_[id]];
  }
  // Before a bucket is built, which pulls its members forward: copies them, and rewrites what lies
  // among them, so that the order of the work stays as it was.
  void rewrite_up_to_last(int first, Rewriter& rewriter) const;

 private:
  const Graph& graph_;
  std::vector<std::vector<int>> members_;
  std::vector<int> bucket_of_;
  std::vector<bool> live_;
  // For each node, the latest bucket whose results it needs.
  std::vector<int> needs_;
};

}  // namespace lockstep
