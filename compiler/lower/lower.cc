// Gives each node a buffer, and the stages or the task that fill it.
#include <algorithm>
#include <bit>
#include <map>

#include "compiler/lower/lowered.h"
#include "core/error.h"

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

class Lowering {
 public:
  Lowering(const Graph& graph, const CompileOptions& options)
      : graph_(graph), options_(options), buffer_of_(graph.size(), -1) {
    Plan& plan = out_.plan;
    const BatchSchema& schema = graph.schema();
    plan.states = graph.states();
    plan.batch_layout = options.batch_layout.value_or(BatchLayout(schema, graph.row_capacity()));
    plan.ragged_id_capacity = options.ragged_id_capacity;
    out_.batch = {add_buffer({DType::kU8, {plan.batch_bytes()}}, {Space::kBatch}),
                  plan.batch_layout, schema.id_columns(), schema.ragged_slots()};
  }

  Lowered run() && {
    const std::vector<bool> live = graph_.live_nodes();
    const auto sweep = [&](const auto& wanted) {
      for (int id = 0; id < graph_.size(); ++id) {
        node_ = &graph_[id];
        if (!live[id] || !wanted(*node_)) continue;
        buffer_of_[id] = std::visit([this](const auto& op) { return lower(op); }, node_->op);
      }
    };
    sweep([](const Node& node) { return !node.as<Assign>() && !node.as<UpdateRows>(); });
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
  struct SortedEntries {
    std::vector<BagSource> bags;
    int row_bits;
    int entries;
    int runs;
  };

  int input(size_t i) const { return buffer_of_[node_->inputs[i]]; }
  const TensorType& input_type(size_t i) const { return graph_[node_->inputs[i]].type; }

  int add_buffer(const TensorType& type, Range range = {}) {
    range.bytes = type.bytes();
    out_.buffers.push_back({type.dtype, type.elements(), range});
    return static_cast<int>(out_.buffers.size()) - 1;
  }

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

  void add_task(Work work, std::vector<BufferUse> uses) {
    if (auto* spec = std::get_if<KernelSpec>(&work)) {
      for (const auto& [buffer, reads, writes] : uses) {
        const BufferInfo& info = out_.buffers[buffer];
        spec->operands.push_back({info.dtype, info.elements, reads, writes});
      }
    }
    out_.operations.push_back({.task = Task{std::move(work), std::move(uses), node_->source}});
  }

  static BufferUse read(int buffer) { return {buffer, true, false}; }
  static BufferUse write(int buffer) { return {buffer, false, true}; }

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
    return compute({{Load::Kind::kRandom, at, op.salt + options_.seed * 0x9E3779B97F4A7C15}});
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
                     .width = input_type(0).dims[1]}});
  }

  int lower(const Reduce& op) {
    const TensorType& from = input_type(0);
    const TensorType& to = node_->type;
    const bool over_rows = from.batched && !to.batched;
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
    const int result = add_buffer(to);
    Dims dims = to.dims;
    Access partials = whole(first, dims);
    Access total = whole(result, dims);
    dims.push_back(2);  // the number of tiles, once that is chosen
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
    if (node.as<Matmul>()) return node.inputs.size() == 2 && has_zero_tail(node.inputs[0]);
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
    const bool bias = node_->inputs.size() == 3;
    if (bias) uses.push_back(read(input(2)));
    add_task(
        KernelSpec{MatmulKernel{
            node_->type.dims[0], node_->type.dims[1], input_type(0).dims[op.transpose_a ? 0 : 1],
            op.transpose_a, op.transpose_b, bias, op.relu, options_.precision == Precision::kTf32}},
        uses);
    return result;
  }

  int collective(Collective::Kind kind, int from) {
    const BufferInfo info = out_.buffers[from];
    const int64_t copies = kind == Collective::Kind::kAllGather ? options_.ranks : 1;
    const int to = add_buffer({info.dtype, {info.elements * copies}});
    add_task(Collective{kind, info.dtype, info.elements}, {read(from), write(to)});
    return to;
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

  int from_all_ranks(int buffer) {
    return options_.ranks == 1 ? buffer : collective(Collective::Kind::kAllGather, buffer);
  }

  // Tables that are trained on the same ids share one sort.
  SortedEntries sorted_entries(const std::vector<BagSource>& bags, int64_t table_rows) {
    const auto row_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(table_rows)));
    for (const SortedEntries& known : sorted_) {
      if (known.bags == bags && known.row_bits == row_bits) return known;
    }
    const int64_t rows = graph_.row_capacity();
    const int64_t ragged =
        std::count_if(bags.begin(), bags.end(), [](const BagSource& bag) { return bag.ragged; });
    const int64_t count = rows * (std::ssize(bags) - ragged) +
                          (ragged > 0 ? std::max<int64_t>(options_.ragged_id_capacity, 1) : 0);
    const int64_t total = count * options_.ranks;
    if (std::max(total, rows * std::ssize(bags) * options_.ranks) >= int64_t{1} << 31) {
      throw InputError("a step would hold more than 2^31 ids; lower data.batch_size");
    }
    const int local = add_buffer({DType::kI64, {count}});
    BatchAccess batch = out_.batch;
    batch.operand = 1;
    add_task(KernelSpec{RowEntriesKernel{bags, options_.rank * rows * std::ssize(bags)}, {}, batch},
             {write(local), read(out_.batch.operand)});
    const int all = from_all_ranks(local);
    sorted_.push_back({bags, row_bits, add_buffer({DType::kI64, {total}}),
                       add_buffer({DType::kU32, {total + 2}})});
    add_task(KernelSpec{SortEntriesKernel{row_bits}},
             {read(all), write(sorted_.back().entries), write(sorted_.back().runs)});
    return sorted_.back();
  }

  std::vector<BufferUse> row_gradient(const std::vector<BagSource>& bags, int64_t table_rows) {
    const SortedEntries sorted = sorted_entries(bags, table_rows);
    // The kernel widens what it reads, so a cast need not be stored.
    const Node& gradient = graph_[node_->inputs[0]];
    const bool is_cast = gradient.op == Primitive(Map{ScalarOp::kCopy}) &&
                         graph_[gradient.inputs[0]].type.dtype == DType::kBF16;
    const int values = is_cast ? buffer_of_[gradient.inputs[0]] : input(0);
    return {read(sorted.entries), read(sorted.runs), read(from_all_ranks(values))};
  }

  int lower(const ScatterRows& op) {
    std::vector<BufferUse> uses = row_gradient(op.bags, node_->type.dims[0]);
    uses.push_back(write(add_buffer(node_->type)));
    UpdateRowsKernel kernel{.width = node_->type.dims[1], .states = 1, .clears = true};
    kernel.rule.results = {kernel.rule.argument(0)};
    add_task(KernelSpec{kernel}, uses);
    return uses.back().buffer;
  }

  int lower(const UpdateRows& op) {
    const Dims& table = input_type(1).dims;
    std::vector<BufferUse> uses = row_gradient(op.bags, table[0]);
    for (int i = 1; i < std::ssize(node_->inputs); ++i) {
      uses.push_back({input(i), true, i <= op.states});
    }
    add_task(KernelSpec{UpdateRowsKernel{table[1], op.states, op.rule, op.gated}}, uses);
    return -1;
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

  const Graph& graph_;
  const CompileOptions& options_;
  Lowered out_;
  std::vector<int> buffer_of_;
  std::vector<SortedEntries> sorted_;
  // For each state buffer that is assigned, the buffer that it takes.
  std::map<int, int> next_value_;
  // The token that ordered collectives pass on.
  int turn_ = -1;
  // The node being lowered.
  const Node* node_ = nullptr;
};

}  // namespace

std::vector<BufferUse> Operation::uses() const {
  if (task) return task->uses;
  std::vector<BufferUse> all;
  for (const Stage& stage : stages) {
    for (const Load& load : stage.loads) {
      if (load.at.operand >= 0) all.push_back({load.at.operand, true, false});
    }
    for (const Store& store : stage.stores) all.push_back({store.at.operand, false, true});
  }
  return all;
}

Lowered lower(const Graph& graph, const CompileOptions& options) {
  return Lowering(graph, options).run();
}

}  // namespace lockstep
