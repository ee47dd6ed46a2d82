#include "compiler/collectives.h"

#include "base/error.h"
#include "compiler/emit.h"
#include "core/plan.h"

namespace lockstep {
namespace {

using Kind = Collective::Kind;

Tensor written(Tensor x, const Collective& collective) {
  const Ring& ring = collective.ring;
  expect(!ring.members.empty() && ring.place() >= 0, "a program's ring lists its members");
  if (collective.root < 0 || collective.root >= ring.size()) {
    throw InputError("ring {} has {} ranks, so its root cannot be {}", ring.id, ring.size(),
                     collective.root);
  }
  return ring.size() == 1 ? x : communicate_in_order(x, collective);
}

void require_whole_axis(Tensor x, const char* verb) {
  if (!x.type().batched()) return;
  throw InputError("cannot {} {} along its rows, whose number varies by step and rank", verb,
                   to_string(x.type()));
}

Tensor emit_collective(primitive::Communicate op, const Tensors& inputs, int ranks) {
  TensorType type = inputs[0].type();
  Collective& collective = op.collective;
  collective.dtype = type.dtype;
  collective.count = type.elements();
  if (collective.kind == Kind::kAllGather) {
    if (type.dims.empty()) type.dims = {1};
    type.dims[0] *= ranks;
    type.extent = {};
  }
  if (collective.kind == Kind::kReduceScatter) type.dims[0] /= ranks;
  if (collective.kind == Kind::kReduceScatter || collective.kind == Kind::kAllToAll) {
    collective.count /= ranks;
  }
  return emit(*inputs[0].graph, op, inputs, type);
}

}  // namespace

Tensor communicate(Tensor x, Collective collective, int ranks) {
  return emit_collective({std::move(collective)}, {x}, ranks);
}

Tensor communicate_in_order(Tensor x, Collective collective) {
  Tensors inputs{x};
  for (int id = x.graph->size() - 1; id >= 0 && inputs.size() == 1; --id) {
    const auto* earlier = (*x.graph)[id].as<primitive::Communicate>();
    if (earlier && earlier->ordered) inputs.push_back({x.graph, id});
  }
  return emit_collective({collective, true}, inputs, collective.ring.size());
}

void write_for_one_rank(Graph& graph) { graph.set_for_one_rank(); }

Tensor all_reduce(Tensor x, const Ring& ring, Reduction reduction) {
  return written(x, {.kind = Kind::kAllReduce, .reduction = reduction, .ring = ring});
}

Tensor reduce_to(Tensor x, const Ring& ring, int root, Reduction reduction) {
  const Tensor total =
      written(x, {.kind = Kind::kReduce, .reduction = reduction, .root = root, .ring = ring});
  return ring.place() == root ? total : x;
}

Tensor broadcast_from(Tensor x, const Ring& ring, int root) {
  return written(x, {.kind = Kind::kBroadcast, .root = root, .ring = ring});
}

Tensor all_gather(Tensor x, const Ring& ring) {
  require_whole_axis(x, "gather");
  return written(x, {.kind = Kind::kAllGather, .ring = ring});
}

Tensor reduce_scatter(Tensor x, const Ring& ring, Reduction reduction) {
  require_whole_axis(x, "scatter");
  if (x.rank() == 0 || ring.members.empty() || x.dim(0) % ring.size() != 0) {
    throw InputError("cannot cut {} into {} equal parts", to_string(x.type()), ring.size());
  }
  return written(x, {.kind = Kind::kReduceScatter, .reduction = reduction, .ring = ring});
}

void skip_updates_if(Tensor condition) {
  output(kSkippedOutput, select(cast(reshape(condition, {}), DType::kF32),
                                constant(*condition.graph, 1), constant(*condition.graph, 0)));
}

}  // namespace lockstep
