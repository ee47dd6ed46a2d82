#pragma once

#include <cstdint>
#include <vector>

#include "core/scalar_op.h"
#include "core/tensor_type.h"

namespace lockstep {

// Ranks that communicate among themselves. Groups with no rank in common may share an id.
struct Ring {
  int id = 0;
  // The job's ranks, in ring order. Empty means all of them.
  std::vector<int> members;
  // The rank whose plan this is.
  int rank = 0;

  int size() const { return static_cast<int>(members.size()); }
  // Where `rank` is among the members.
  int place() const;
  bool operator==(const Ring&) const = default;
};

// Operands: from, to. Off the root, a reduce has only the first and a broadcast only the second.
struct Collective {
  enum class Kind : uint8_t {
    kAllReduce,
    kAllGather,
    kReduce,
    kBroadcast,
    kReduceScatter,
    kAllToAll
  };
  Kind kind = Kind::kAllReduce;
  DType dtype = DType::kF32;
  // Elements that each rank gives or, in a reduce-scatter, gets. In an all-to-all, it gives this
  // many to each.
  int64_t count = 0;
  Reduction reduction = Reduction::kSum;
  // A place in the ring.
  int root = 0;
  Ring ring;

  bool operator==(const Collective&) const = default;
};

}  // namespace lockstep
