// The primitives that become loops: sources, layout, maps, lookups and reductions.
#include <algorithm>

#include "compiler/lower/lowering.h"
#include "compiler/passes/analysis.h"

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

}  // namespace

Stage Lowering::stage_of(const Dims& dims, std::vector<Load> loads, Access to, ScalarOp op) const {
  Stage stage{.dims = dims, .reduced = std::vector<bool>(dims.size()), .loads = std::move(loads)};
  const auto is_integer = [&](const Load& load) {
    return load.at.operand >= 0 && out_.buffers[load.at.operand].dtype == DType::kI64;
  };
  if (const DType stored = out_.buffers[to.operand].dtype; size_of(stored) == 8) {
    const bool is_exact = !stage.loads.empty() && std::ranges::all_of(stage.loads, is_integer);
    stage.arithmetic = is_exact ? stored : DType::kF64;
  }
  stage.stores.push_back({std::move(to)});
  std::vector<int> arguments(stage.loads.size());
  for (int i = 0; i < std::ssize(arguments); ++i) arguments[i] = stage.expr.argument(i);
  if (!arguments.empty()) stage.expr.results = {stage.expr.apply(op, arguments)};
  return stage;
}

void Lowering::add_stages(std::vector<Stage> stages, Extent extent) {
  for (Stage& stage : stages) normalize(stage, !extent.is_static());
  out_.operations.push_back({std::nullopt, std::move(stages), extent, node_->source});
}

int Lowering::compute(std::vector<Load> loads, ScalarOp op) {
  const TensorType& type = node_->type;
  const int result = add_buffer(type);
  add_stages({stage_of(type.dims, std::move(loads), whole(result, type.dims), op)}, type.extent);
  return result;
}

void Lowering::copy(int from, int to, const TensorType& type) {
  add_stages({stage_of(type.dims, {{.at = whole(from, type.dims)}}, whole(to, type.dims))},
             type.extent);
}

int Lowering::copy_of(int buffer, const TensorType& type) {
  const int result = add_buffer(type);
  copy(buffer, result, type);
  return result;
}

int Lowering::lower(const Constant& op) {
  const int result = compute({});
  Expr& expr = out_.operations.back().stages[0].expr;
  expr.results = {expr.constant(op.value)};
  return result;
}

int Lowering::lower(const Iota&) {
  return compute({{Load::Kind::kIndex, whole(-1, node_->type.dims)}});
}

int Lowering::lower(const Random& op) {
  Access at = whole(node_->inputs.empty() ? -1 : input(0), node_->type.dims);
  if (node_->type.extent.is_rows()) at.offset = options_.first_row * at.strides[0];
  return compute({{.kind = Load::Kind::kRandom,
                   .at = at,
                   .seed = random_seed(op.salt, options_.seed),
                   .width = node_->type.extent.is_list() ? at.strides[0] : 0,
                   .ids = node_->inputs.size() > 1 ? input(1) : -1}});
}

int Lowering::lower(const BagSize& op) {
  const int slots = out_.batch.ragged_slots;
  const int offsets = add_buffer({DType::kU32, {graph_.row_capacity() * slots + 1}},
                                 {Space::kBatch, 0, out_.batch.layout.offsets});
  return compute(
      {{.at = {offsets, op.column + 1, {slots, 0}}}, {.at = {offsets, op.column, {slots, 0}}}},
      ScalarOp::kSub);
}

int Lowering::lower(const Slice& op) {
  Access from = whole(input(0), input_type(0).dims);
  from.offset = op.begin * from.strides[op.axis];
  return compute({{.at = from}});
}

int Lowering::lower(const Transpose& op) {
  const Dims strides = contiguous_strides(input_type(0).dims);
  Access from{input(0)};
  for (int axis : op.permutation) from.strides.push_back(strides[axis]);
  return compute({{.at = from}});
}

int Lowering::lower(const Broadcast&) {
  const TensorType& type = input_type(0);
  Access from = whole(input(0), type.dims);
  for (int axis = type.batched() ? 1 : 0; axis < type.rank(); ++axis) {
    if (type.dims[axis] == 1) from.strides[axis] = 0;
  }
  return compute({{.at = from}});
}

int Lowering::lower(const Concat& op) {
  const int result = add_buffer(node_->type);
  Access to = whole(result, node_->type.dims);
  std::vector<Stage> stages;
  for (size_t i = 0; i < node_->inputs.size(); ++i) {
    const Dims& dims = input_type(i).dims;
    stages.push_back(stage_of(dims, {{.at = whole(input(i), dims)}}, to));
    to.offset += dims[op.axis] * to.strides[op.axis];
  }
  add_stages(std::move(stages), node_->type.extent);
  return result;
}

int Lowering::lower(const Map& op) {
  std::vector<Load> loads(node_->inputs.size());
  for (size_t i = 0; i < loads.size(); ++i) loads[i].at = whole(input(i), node_->type.dims);
  return compute(std::move(loads), op.op);
}

int Lowering::lower(const Lookup& op) {
  // A GPU widens 16-bit rows as it reads them.
  const Node& source = graph_[node_->inputs[0]];
  const bool reads_narrow = options_.device == DeviceKind::kCuda && is_cast(source);
  const int table = reads_narrow ? buffer_of(source.inputs[0]) : input(0);
  if (node_->type.extent.is_list()) {
    return gather(table, table_rows(op.bags[0], node_->inputs.size() > 1 ? input(1) : -1));
  }
  return compute({{.kind = Load::Kind::kLookup,
                   .at = whole(table, node_->type.dims),
                   .bags = op.bags,
                   .width = input_type(0).dims[1],
                   .ids = node_->inputs.size() > 1 ? input(1) : -1}});
}

int Lowering::lower(const Reduce& op) {
  const TensorType& from = input_type(0);
  const TensorType& to = node_->type;
  const bool over_rows = from.batched() && !to.batched();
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
  add_stages({stage}, from.extent);
  if (!over_rows) return first;

  out_.buffers[first].per_tile = true;
  return add_partials(first, 2);  // the number of tiles, once that is chosen
}

int Lowering::add_partials(int buffer, int64_t count) {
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
  add_stages({over_tiles}, {});
  return result;
}

}  // namespace lockstep
