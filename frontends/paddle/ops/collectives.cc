// A program's own collectives, and the fused buffers that they exchange.

#include "base/error.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

const Ring& ring_of(const Op& op) { return ops::ring_of(op, op.scope().environment().rings); }

Tensor exchanged(const Op& op) {
  const Tensor x = op.in("X");
  if (x.type().batched()) {
    throw InputError("X has the batch's rows, whose number differs by rank; sum over them first");
  }
  return x;
}

double members(const Ring& ring) { return static_cast<double>(ring.members.size()); }

void lower_sum_over_ranks(Op& op) {
  const Tensor x = exchanged(op);
  const Ring ring = ring_of(op);
  // In model parallelism all ranks go on to compute the same loss, which must count once.
  const bool one_loss = op.flag("use_model_parallel");
  const Tensor total = with_gradient(all_reduce(x, ring), {x}, [=](Tensor g) {
    return Tensors{one_loss ? g : all_reduce(g, ring)};
  });
  set_result(op, op.type == "c_allreduce_avg" ? total / members(ring) : total);
}

template <Reduction Kind>
void lower_all_reduce(Op& op) {
  op.set("Out", all_reduce(exchanged(op), ring_of(op), Kind));
}

template <Reduction Kind>
void lower_reduce(Op& op) {
  const Ring& ring = ring_of(op);
  const int root = root_of(op, ring);
  const Tensor result = reduce_to(exchanged(op), ring, root, Kind);
  const bool averages = op.type == "c_reduce_avg" && ring.members[root] == ring.rank;
  set_result(op, averages ? result / members(ring) : result);
}

void lower_broadcast(Op& op) {
  const Ring& ring = ring_of(op);
  const int root = root_of(op, ring);
  if (ring.members[root] == ring.rank) {
    broadcast_from(exchanged(op), ring, root);
    op.set("Out", op.in("X"));
    return;
  }
  const TensorType type = op.has("X") ? exchanged(op).type() : op.declared_type("Out");
  op.set("Out", broadcast_from(constant(op.graph(), 0, type), ring, root));
}

void lower_all_gather(Op& op) {
  const Tensor given = exchanged(op);
  const Tensor x = given.rank() == 0 ? reshape(given, {1}) : given;
  const Ring ring = ring_of(op);
  op.set("Out", with_gradient(all_gather(x, ring), {x},
                              [=](Tensor g) { return Tensors{reduce_scatter(g, ring)}; }));
}

void lower_reduce_scatter(Op& op) { op.set("Out", reduce_scatter(exchanged(op), ring_of(op))); }

void lower_coalesce(Op& op) {
  const std::vector<Value> inputs = op.values("Input");
  const std::vector<std::string>& outputs = op.outputs_under("Output");
  if (outputs.size() != inputs.size()) {
    throw InputError("Output must name one variable for each of Input");
  }
  std::vector<Scope::Member> members;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = outputs[i];
    if (inputs[i].type.batched()) throw InputError("an input has the batch's rows");
    members.push_back({name, inputs[i].type.dims});
    // The whole backward pass has run where it starts, so a gradient is already in its place.
    const bool computed = name.ends_with("@GRAD") && op.scope().has_value(name);
    if (op.flag("copy_data")) {
      op.set("Output", inputs[i], i);
    } else if (!computed && (op.flag("set_constant") || !op.scope().has_value(name))) {
      op.set("Output", value_of(constant(op.graph(), op.number("constant", 0), inputs[i].type)), i);
    }
  }
  op.scope().fuse(op.output("FusedOutput"), std::move(members));
}

}  // namespace

bool is_collective(const SourceOp& op) {
  return op.type.starts_with("c_") && find_op(op.type) != nullptr;
}

const Ring& ring_of(const SourceOp& op, const Rings& rings) {
  const int64_t id = op.integer("ring_id", 0);
  const auto found = rings.find(id);
  if (found == rings.end()) throw InputError("no c_comm_init op sets up its ring, {}", id);
  return found->second;
}

int root_of(const SourceOp& op, const Ring& ring) {
  const int64_t root = op.integer("root", op.integer("root_id", 0));
  if (root < 0 || root >= std::ssize(ring.members)) {
    throw InputError("its root is {}, but its ring has {} ranks", root, ring.members.size());
  }
  return static_cast<int>(root);
}

OpFamily collective_ops() {
  return {"Collectives",
          {{"c_allreduce_sum", lower_sum_over_ranks},
           {"c_allreduce_avg", lower_sum_over_ranks},
           {"c_allreduce_max", lower_all_reduce<Reduction::kMax>},
           {"c_allreduce_min", lower_all_reduce<Reduction::kMin>},
           {"c_allreduce_prod", lower_all_reduce<Reduction::kProduct>},
           {"c_reduce_sum", lower_reduce<Reduction::kSum>},
           {"c_reduce_avg", lower_reduce<Reduction::kSum>},
           {"c_reduce_max", lower_reduce<Reduction::kMax>},
           {"c_reduce_min", lower_reduce<Reduction::kMin>},
           {"c_reduce_prod", lower_reduce<Reduction::kProduct>},
           {"c_broadcast", lower_broadcast, "A sharded parameter is sent once a step"},
           {"c_allgather", lower_all_gather},
           {"c_reducescatter", lower_reduce_scatter},
           {"coalesce_tensor", lower_coalesce, "The fused variable has no padding"}}};
}

}  // namespace lockstep::ops
