// The order of the work, and the primitives that only read, write or send a buffer.
#include "base/error.h"
#include "compiler/lower/lowering.h"
#include "core/table_work.h"

namespace lockstep {

using namespace primitive;

Lowering::Lowering(const Graph& graph, const CompileOptions& options)
    : graph_(graph), options_(options), buffer_of_(graph.size(), -1) {
  Plan& plan = out_.plan;
  const BatchSchema& schema = graph.schema();
  plan.states = graph.states();
  plan.batch_layout = options.batch_layout.value_or(BatchLayout(schema, graph.row_capacity()));
  plan.ragged_id_capacity = options.ragged_id_capacity;
  plan.lists =
      place_lists(graph.lists(), graph.list_sizes(), plan.batch_layout, plan.ragged_id_capacity);
  out_.batch = {add_buffer({DType::kU8, {plan.batch_bytes()}}, {Space::kBatch}), plan.batch_layout,
                schema.id_columns(), schema.ragged_slots()};
}

Lowered Lowering::run() && {
  const std::vector<bool> live = graph_.live_nodes();
  const auto sweep = [&](const auto& wanted) {
    for (int id = 0; id < graph_.size(); ++id) {
      if (live[id] && wanted(graph_[id])) buffer_of(id);
    }
  };
  const auto is_late_call = [](const Node& node) {
    return node.as<TableCall>() && node.is_effect();
  };
  // What only serves a row update is lowered when that update asks for it.
  sweep([&](const Node& node) {
    return !node.is<Assign, UpdateRows>() && !is_late_call(node) && !serves_update(node);
  });
  sweep(is_late_call);
  sweep([](const Node& node) { return node.as<UpdateRows>(); });
  // A state that takes another's old value must read it before any is written.
  for (int id = 0; id < graph_.size(); ++id) {
    node_ = &graph_[id];
    if (!node_->as<Assign>()) continue;
    next_value_[input(0)] =
        out_.buffers[input(1)].in_arena() ? input(1) : copy_of(input(1), input_type(1));
  }
  sweep([](const Node& node) { return node.as<Assign>(); });
  return std::move(out_);
}

int Lowering::buffer_of(int id) {
  if (buffer_of_[id] >= 0) return buffer_of_[id];
  const Node* const reader = std::exchange(node_, &graph_[id]);
  buffer_of_[id] = std::visit([this](const auto& op) { return lower(op); }, node_->op);
  node_ = reader;
  return buffer_of_[id];
}

int Lowering::add_buffer(const TensorType& type, Range range) {
  range.bytes = type.bytes();
  return append(out_.buffers, {type.dtype, type.elements(), range});
}

// Sharded ranks slice and pad their shards differently, so their stages fuse differently, and an
// order of collectives that followed from the stages could differ by rank. The order that saves
// memory does not depend on the stages, so it needs no turns.
bool Lowering::takes_turns() const {
  const auto* op = node_->as<Communicate>();
  return (op && op->ordered) || (shards_states(options_) && !options_.save_memory);
}

void Lowering::add_task(Work work, std::vector<BufferUse> uses) {
  if (std::holds_alternative<Collective>(work) && takes_turns()) {
    if (turn_ < 0) turn_ = add_buffer({DType::kU8, {0}}, {Space::kOutput});
    uses.push_back({turn_, true, true});
  }
  out_.operations.push_back({.task = Task{std::move(work), std::move(uses), node_->source}});
}

BatchAccess Lowering::batch_at(int operand) const {
  BatchAccess batch = out_.batch;
  batch.operand = operand;
  return batch;
}

int Lowering::lower(const Input& op) {
  if (op.section == Input::Section::kIdWords) {
    const TensorType words{DType::kU32, node_->type.dims};
    return copy_of(add_buffer(words, {Space::kBatch, 0, out_.batch.layout.ids}), node_->type);
  }
  const bool votes = op.section == Input::Section::kVotes;
  return add_buffer(node_->type, {Space::kBatch, 0, votes ? 0 : out_.batch.layout.dense});
}

int Lowering::lower(const State& op) { return add_buffer(node_->type, {Space::kState, op.index}); }

int Lowering::lower(const SecondResult&) { return second_results_.at(input(0)); }

int Lowering::lower(const Reshape&) { return input(0); }

int Lowering::lower(const Regroup&) {
  // A CPU leaves the tail of a list undefined, and sums over all the rows.
  const bool needs_tail = options_.device == DeviceKind::kCpu && node_->type.extent.is_rows();
  return needs_tail ? copy_of(input(0), node_->type) : input(0);
}

int Lowering::lower(const CustomGradient&) { throw_bug("a gradient rule outlived simplify"); }

int Lowering::lower(const Communicate& op) {
  const Collective& collective = op.collective;
  const bool is_root = collective.ring.place() == collective.root;
  std::vector<BufferUse> uses;
  if (is_root || collective.kind != Collective::Kind::kBroadcast) uses.push_back(read(input(0)));
  if (is_root || collective.kind != Collective::Kind::kReduce) {
    uses.push_back(write(add_buffer(node_->type)));
  }
  const int result = uses.back().buffer;
  add_task(collective, uses);
  return result;
}

int Lowering::lower(const Assign&) {
  copy(next_value_.at(input(0)), input(0), input_type(0));
  return -1;
}

int Lowering::lower(const Output& op) {
  Plan& plan = out_.plan;
  plan.outputs.push_back({op.name, node_->type, plan.output_bytes});
  copy(input(0), add_buffer(node_->type, {Space::kOutput, 0, plan.output_bytes}), node_->type);
  plan.output_bytes += round_up(node_->type.bytes(), 16);
  return -1;
}

Lowered lower(const Graph& graph, const CompileOptions& options) {
  return Lowering(graph, options).run();
}

}  // namespace lockstep
