// Gives each node a buffer, and the stages or the task that fill it.
#include <algorithm>
#include <map>
#include <utility>

#include "compiler/lower/lower_rows.h"
#include "core/error.h"
#include "core/table_work.h"

namespace lockstep {
namespace {

using namespace primitive;

// Leaves axis 0 for rows, and no other axis of size 1.
void normalize(Stage& stage, bool batched) {
  for (int axis = stage.rank() - 1; axis >= (batched ? 1 : 0); --axis) {
    if (stage.dims[axis] == 1) stage.erase_axis(axis);
  }
  if (batched) return;
  // Tiles split axis 0, so it must not be a reduced one.
  const auto kept = std::find(stage.reduced.begin(), stage.reduced.end(), false);
  const auto axis = kept - stage.reduced.begin();
  if (kept == stage.reduced.end()) {
    stage.dims.push_back(1);
    stage.reduced.push_back(false);
    stage.for_each_access([](Access& at) { at.strides.push_back(0); });
  }
  const auto to_front = [axis](auto& list) {
    std::rotate(list.begin(), list.begin() + axis, list.begin() + axis + 1);
  };
  to_front(stage.dims);
  to_front(stage.reduced);
  stage.for_each_access([&](Access& at) { to_front(at.strides); });
}

class Lowering : RowLowering {
 public:
  Lowering(const Graph& graph, const CompileOptions& options) : RowLowering(graph, options) {
    Plan& plan = out_.plan;
    const BatchSchema& schema = graph.schema();
    plan.states = graph.states();
    plan.batch_layout = options.batch_layout.value_or(BatchLayout(schema, graph.row_capacity()));
    plan.ragged_id_capacity = options.ragged_id_capacity;
    for (int id = 0; id < graph.size(); ++id) {
      const auto* call = graph[id].as<TableCall>();
      plan.looks_ahead |= call && call->work->kind == TableWork::Kind::kPrefetch;
    }
    out_.batch = {add_buffer({DType::kU8, {plan.batch_bytes()}}, {Space::kBatch}),
                  plan.batch_layout, schema.id_columns(), schema.ragged_slots()};
  }

  Lowered run() && {
    const std::vector<bool> live = graph_.live_nodes();
    const auto sweep = [&](const auto& wanted) {
      for (int id = 0; id < graph_.size(); ++id) {
        id_ = id;
        node_ = &graph_[id];
        if (!live[id] || !wanted(*node_)) continue;
        buffer_of_[id] = std::visit([this](const auto& op) { return lower(op); }, node_->op);
      }
    };
    const auto is_late_call = [](const Node& node) {
      return node.as<TableCall>() && node.is_effect();
    };
    sweep([&](const Node& node) {
      return !node.as<Assign>() && !node.as<UpdateRows>() && !is_late_call(node);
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

 private:
  using RowLowering::lower;

  static Access whole(int buffer, const Dims& dims) {
    return {buffer, 0, contiguous_strides(dims)};
  }

  // A stage that stores op(loads).
  Stage stage_of(const Dims& dims, std::vector<Load> loads, Access to,
                 ScalarOp op = ScalarOp::kCopy) const {
    Stage stage{.dims = dims, .reduced = std::vector<bool>(dims.size()), .loads = std::move(loads)};
    stage.wide = size_of(out_.buffers[to.operand].dtype) == 8;
    stage.stores.push_back({std::move(to)});
    std::vector<int> arguments(stage.loads.size());
    for (int i = 0; i < std::ssize(arguments); ++i) arguments[i] = stage.expr.argument(i);
    if (!arguments.empty()) stage.expr.results = {stage.expr.apply(op, arguments)};
    return stage;
  }

  void add_stages(std::vector<Stage> stages, bool batched) {
    for (Stage& stage : stages) normalize(stage, batched);
    out_.operations.push_back({std::nullopt, std::move(stages), batched, node_->source});
  }

  // The node's value as op(loads), in a new buffer.
  int compute(std::vector<Load> loads, ScalarOp op = ScalarOp::kCopy) {
    const TensorType& type = node_->type;
    const int result = add_buffer(type);
    add_stages({stage_of(type.dims, std::move(loads), whole(result, type.dims), op)}, type.batched);
    return result;
  }

  void copy(int from, int to, const TensorType& type) {
    add_stages({stage_of(type.dims, {{.at = whole(from, type.dims)}}, whole(to, type.dims))},
               type.batched);
  }

  int copy_of(int buffer, const TensorType& type) {
    const int result = add_buffer(type);
    copy(buffer, result, type);
    return result;
  }

  int lower(const Input& op) {
    const bool votes = op.section == Input::Section::kVotes;
    return add_buffer(node_->type, {Space::kBatch, 0, votes ? 0 : out_.batch.layout.dense});
  }

  int lower(const State& op) { return add_buffer(node_->type, {Space::kState, op.index}); }
  int lower(const Reshape&) { return input(0); }
  static int lower(const CustomGradient&) { throw_bug("a gradient rule outlived simplify"); }

  int lower(const Constant& op) {
    const int result = compute({});
    Expr& expr = out_.operations.back().stages[0].expr;
    expr.results = {expr.constant(op.value)};
    return result;
  }

  int lower(const Iota&) { return compute({{Load::Kind::kIndex, whole(-1, node_->type.dims)}}); }

  int lower(const Random& op) {
    Access at = whole(node_->inputs.empty() ? -1 : input(0), node_->type.dims);
    if (node_->type.batched) at.offset = options_.first_row * at.strides[0];
    return compute({{Load::Kind::kRandom, at, random_seed(op.salt, options_.seed)}});
  }

  int lower(const BagSize& op) {
    const int slots = out_.batch.ragged_slots;
    const int offsets = add_buffer({DType::kU32, {graph_.row_capacity() * slots + 1}},
                                   {Space::kBatch, 0, out_.batch.layout.offsets});
    return compute(
        {{.at = {offsets, op.column + 1, {slots, 0}}}, {.at = {offsets, op.column, {slots, 0}}}},
        ScalarOp::kSub);
  }

  int lower(const Slice& op) {
    Access from = whole(input(0), input_type(0).dims);
    from.offset = op.begin * from.strides[op.axis];
    return compute({{.at = from}});
  }

  int lower(const Transpose& op) {
    const Dims strides = contiguous_strides(input_type(0).dims);
    Access from{input(0)};
    for (int axis : op.permutation) from.strides.push_back(strides[axis]);
    return compute({{.at = from}});
  }

  int lower(const Broadcast&) {
    const TensorType& type = input_type(0);
    Access from = whole(input(0), type.dims);
    for (int axis = type.batched ? 1 : 0; axis < type.rank(); ++axis) {
      if (type.dims[axis] == 1) from.strides[axis] = 0;
    }
    return compute({{.at = from}});
  }

  int lower(const Concat& op) {
    const int result = add_buffer(node_->type);
    Access to = whole(result, node_->type.dims);
    std::vector<Stage> stages;
    for (size_t i = 0; i < node_->inputs.size(); ++i) {
      const Dims& dims = input_type(i).dims;
      stages.push_back(stage_of(dims, {{.at = whole(input(i), dims)}}, to));
      to.offset += dims[op.axis] * to.strides[op.axis];
    }
    add_stages(std::move(stages), node_->type.batched);
    return result;
  }

  int lower(const Map& op) {
    std::vector<Load> loads(node_->inputs.size());
    for (size_t i = 0; i < loads.size(); ++i) loads[i].at = whole(input(i), node_->type.dims);
    return compute(std::move(loads), op.op);
  }

  int lower(const Lookup& op) {
    return compute({{.kind = Load::Kind::kLookup,
                     .at = whole(input(0), node_->type.dims),
                     .bags = op.bags,
                     .width = input_type(0).dims[1],
                     .ids = node_->inputs.size() > 1 ? input(1) : -1}});
  }

  int lower(const Reduce& op) {
    const TensorType& from = input_type(0);
    const TensorType& to = node_->type;
    const bool over_rows = from.batched && !to.batched;
    if (const int sums = over_rows ? column_sums(op) : -1; sums >= 0) {
      return add_partials(sums, ceil_div(from.dims[0], kRowsInColumnSum));
    }
    const int first = add_buffer(to);
    Stage stage = stage_of(from.dims, {{.at = whole(input(0), from.dims)}}, whole(first, to.dims));
    stage.reduction = op.reduction;
    stage.stores[0].reduces = true;
    for (int axis : op.axes) {
      stage.reduced[axis] = true;
      if (axis > 0 || !over_rows) stage.stores[0].at.strides[axis] = 0;
    }
    add_stages({stage}, from.batched);
    if (!over_rows) return first;

    out_.buffers[first].per_tile = true;
    return add_partials(first, 2);  // the number of tiles, once that is chosen
  }

  // Has a gated product sum its own columns, if that is what `op` asks for. Gives their buffer, or
  // -1.
  int column_sums(const Reduce& op) {
    int id = node_->inputs[0];
    if (graph_[id].op == Primitive(Map{ScalarOp::kCopy})) id = graph_[id].inputs[0];
    const auto* matmul = graph_[id].as<Matmul>();
    if (!matmul || !matmul->gated || op.axes != std::vector{0} || node_->type.dtype != DType::kF32)
      return -1;
    Task& task = *out_.operations[gated_products_.at(id)].task;
    auto& spec = std::get<KernelSpec>(task.work);
    auto& kernel = std::get<MatmulKernel>(spec.body);
    if (!std::exchange(kernel.sums_columns, true)) {
      const int64_t elements = ceil_div(kernel.m, kRowsInColumnSum) * kernel.n;
      task.uses.push_back(write(add_buffer({DType::kF32, {elements}})));
      spec.operands.push_back({DType::kF32, elements, false, true});
    }
    return task.uses.back().buffer;
  }

  // The node's value as the sum of `count` partial ones.
  int add_partials(int buffer, int64_t count) {
    const TensorType& to = node_->type;
    const int result = add_buffer(to);
    Dims dims = to.dims;
    Access partials = whole(buffer, dims);
    Access total = whole(result, dims);
    dims.push_back(count);
    partials.strides.push_back(to.elements());
    total.strides.push_back(0);
    Stage over_tiles = stage_of(dims, {{.at = partials}}, total);
    over_tiles.reduced.back() = true;
    over_tiles.stores[0].reduces = true;
    add_stages({over_tiles}, false);
    return result;
  }

  int lower(const SliceMatmul& op) {
    const Dims& dims = node_->type.dims;
    const Dims a = contiguous_strides(input_type(0).dims);
    const Dims b = contiguous_strides(input_type(1).dims);
    const int a_sum = op.transpose_a ? 1 : 2;
    const int b_sum = op.transpose_b ? 2 : 1;
    const bool tensor_cores =
        options_.device == DeviceKind::kCuda && options_.precision != Precision::kFp32;
    // A CPU adds into the result, which must therefore be f32.
    const int sums =
        add_buffer({options_.device == DeviceKind::kCuda ? node_->type.dtype : DType::kF32, dims});
    Access to = whole(sums, dims);
    to.strides.push_back(0);
    Stage stage = stage_of({dims[0], dims[1], dims[2], input_type(0).dims[a_sum]},
                           {{.at = {input(0), 0, {a[0], a[3 - a_sum], 0, a[a_sum]}}},
                            {.at = {input(1), 0, {b[0], 0, b[3 - b_sum], b[b_sum]}}}},
                           to, ScalarOp::kMul);
    stage.reduced.back() = true;
    stage.stores[0].reduces = true;
    stage.tensor_cores = tensor_cores;
    add_stages({stage}, true);
    return out_.buffers[sums].dtype == node_->type.dtype ? sums : copy_of(sums, node_->type);
  }

  // Stages store zeros past the live rows, and a product without a bias keeps them.
  bool has_zero_tail(int id) const {
    const Node& node = graph_[id];
    if (const auto* matmul = node.as<Matmul>()) {
      return matmul->gated || (node.inputs.size() == 2 && has_zero_tail(node.inputs[0]));
    }
    return node.as<Reshape>() ? has_zero_tail(node.inputs[0])
                              : !node.as<Input>() && !node.as<Communicate>();
  }

  int lower(const Matmul& op) {
    std::vector<BufferUse> uses;
    for (size_t i = 0; i < 2; ++i) {
      // A sum over rows needs zeros in one tail, and no NaN in the other.
      const bool undefined = out_.buffers[input(i)].range.space == Space::kBatch;
      const bool needs_zeros = i == 1 && input_type(1).batched &&
                               !has_zero_tail(node_->inputs[0]) && !has_zero_tail(node_->inputs[1]);
      uses.push_back(read(undefined || needs_zeros ? copy_of(input(i), input_type(i)) : input(i)));
    }
    const int result = add_buffer(node_->type);
    uses.push_back(write(result));
    if (node_->inputs.size() == 3) uses.push_back(read(input(2)));
    KernelSpec spec{MatmulKernel{node_->type.dims[0], node_->type.dims[1],
                                 input_type(0).dims[op.transpose_a ? 0 : 1], op.transpose_a,
                                 op.transpose_b, node_->inputs.size() == 3 && !op.gated, op.relu,
                                 options_.precision == Precision::kTf32, op.gated}};
    if (op.gated) {
      spec.batch = batch_at(static_cast<int>(uses.size()));
      uses.push_back(read(out_.batch.operand));
      gated_products_[id_] = out_.operations.size();
    }
    add_task(spec, uses);
    return result;
  }

  int lower(const AllReduce&) { return collective(Collective::Kind::kAllReduce, input(0)); }

  int lower(const Communicate& op) {
    const Collective& collective = op.collective;
    const bool is_root = collective.ring.place() == collective.root;
    std::vector<BufferUse> uses;
    if (is_root || collective.kind != Collective::Kind::kBroadcast) uses.push_back(read(input(0)));
    if (is_root || collective.kind != Collective::Kind::kReduce) {
      uses.push_back(write(add_buffer(node_->type)));
    }
    const int result = uses.back().buffer;
    if (op.ordered) {
      if (turn_ < 0) turn_ = add_buffer({DType::kU8, {0}}, {Space::kOutput});
      uses.push_back({turn_, true, true});
    }
    add_task(collective, uses);
    return result;
  }

  int lower(const Assign&) {
    copy(next_value_.at(input(0)), input(0), input_type(0));
    return -1;
  }

  int lower(const Output& op) {
    Plan& plan = out_.plan;
    plan.outputs.push_back({op.name, node_->type, plan.output_bytes});
    copy(input(0), add_buffer(node_->type, {Space::kOutput, 0, plan.output_bytes}), node_->type);
    plan.output_bytes += round_up(node_->type.bytes(), 16);
    return -1;
  }

  // For each state buffer that is assigned, the buffer that it takes.
  std::map<int, int> next_value_;
  // The token that ordered collectives pass on.
  int turn_ = -1;
  // For each gated product, the operation that it became.
  std::map<int, size_t> gated_products_;
};

}  // namespace

std::vector<BufferUse> Operation::uses() const {
  if (task) return task->uses;
  std::vector<BufferUse> all;
  for (const Stage& stage : stages) {
    for (const Load& load : stage.loads) {
      if (load.at.operand >= 0) all.push_back({load.at.operand, true, false});
      if (load.ids >= 0) all.push_back({load.ids, true, false});
    }
    for (const Store& store : stage.stores) all.push_back({store.at.operand, false, true});
  }
  return all;
}

Lowered lower(const Graph& graph, const CompileOptions& options) {
  return Lowering(graph, options).run();
}

}  // namespace lockstep
