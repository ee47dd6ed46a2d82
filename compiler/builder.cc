// Sources, elementwise operations and effects.
#include "compiler/builder.h"

#include <cstddef>

#include "base/error.h"
#include "compiler/emit.h"

namespace lockstep {
namespace {

using namespace primitive;

// The type that NumPy's broadcasting gives.
TensorType common_type(const Tensors& operands) {
  TensorType common;
  for (Tensor operand : operands) {
    const TensorType type = operand.type();
    if (type.rank() > common.rank()) {
      common.dims.insert(common.dims.begin(), type.rank() - common.rank(), 1);
    }
    for (int axis = 0; axis < type.rank(); ++axis) {
      int64_t& dim = common.dims[common.rank() - type.rank() + axis];
      if (dim == 1) dim = type.dims[axis];
    }
    if (type.batched()) common.extent = type.extent;
    if (type.dtype == DType::kF64 || type.dtype == DType::kI64) common.dtype = DType::kF64;
  }
  return common;
}

}  // namespace

TensorType Tensor::type() const { return node_of(*this).type; }

Tensor emit(Graph& graph, Primitive op, const Tensors& inputs, TensorType type) {
  std::vector<int> ids = map_each(inputs, [&](Tensor input) {
    expect(input.graph == &graph, "a tensor is null, or belongs to another graph");
    return input.id;
  });
  return {&graph, graph.add(std::move(op), std::move(ids), std::move(type))};
}

Tensor dense_input(Graph& graph, int field) {
  const BatchSchema& schema = graph.schema();
  const Tensor all =
      emit(graph, Input{Input::Section::kDense}, {},
           {DType::kF32, {graph.row_capacity(), schema.dense_columns()}, Extent::rows()});
  const int first = schema.dense_column(field);
  return slice(all, 1, first, first + schema.dense.at(field).width);
}

Tensor own_votes(Graph& graph) {
  return emit(graph, Input{Input::Section::kVotes}, {},
              {DType::kI64, {sizeof(Votes) / sizeof(int64_t)}});
}

Tensor global_votes(Graph& graph) {
  return communicate(own_votes(graph), {Collective::Kind::kAllReduce});
}

Tensor vote_of(Tensor votes, size_t field_offset) {
  const auto index = static_cast<int64_t>(field_offset / sizeof(int64_t));
  return cast(reshape(slice(votes, 0, index, index + 1), {}), DType::kF32);
}

Tensor global_rows(Graph& graph) { return vote_of(global_votes(graph), offsetof(Votes, rows)); }

Tensor global_count(Graph& graph, Extent extent) {
  if (extent.is_rows()) return global_rows(graph);
  return sum(constant(graph, 1, {DType::kF32, {graph.capacity_of(extent)}, extent}), {0});
}

Tensor step_counter(Graph& graph) {
  return state(graph, {.name = kStepState, .type = {DType::kI64}, .role = StateRole::kControl});
}

Tensor state(Graph& graph, const StateSpec& spec) {
  return emit(graph, State{graph.declare(spec)}, {}, spec.type);
}

Tensor constant(Graph& graph, double value, const TensorType& type) {
  return emit(graph, Constant{value}, {}, type);
}

Tensor iota(Graph& graph, int64_t count) { return emit(graph, Iota{}, {}, {DType::kF32, {count}}); }

Tensor random_uniform(Graph& graph, const TensorType& type, uint64_t salt) {
  Tensors inputs{step_counter(graph)};
  if (type.extent.is_list()) inputs.push_back(index_of(graph, IndexOf::kPlace, type.extent));
  return emit(graph, Random{salt}, inputs, {DType::kF32, type.dims, type.extent});
}

Tensor map(ScalarOp op, const Tensors& operands) {
  expect(std::ssize(operands) == operand_count(op), "wrong number of operands");
  const TensorType type = common_type(operands);
  const Tensors inputs = map_each(operands, [&](Tensor x) { return broadcast(x, type); });
  return emit(*operands[0].graph, Map{op}, inputs, type);
}

Tensor integer_map(ScalarOp op, const Tensors& operands) {
  TensorType type = common_type(operands);
  type.dtype = DType::kI64;
  const Tensors inputs =
      map_each(operands, [&](Tensor x) { return broadcast(cast(x, DType::kI64), type); });
  return emit(*operands[0].graph, Map{op}, inputs, type);
}

Tensor cast(Tensor x, DType dtype) {
  TensorType type = x.type();
  if (type.dtype == dtype) return x;
  type.dtype = dtype;
  return emit(*x.graph, Map{ScalarOp::kCopy}, {x}, type);
}

Tensor select(Tensor condition, Tensor a, Tensor b) {
  return map(ScalarOp::kSelect, {condition, a, b});
}

Tensor scalar_beside(Tensor beside, double value) {
  const bool is_wide = size_of(node_of(beside).type.dtype) == 8;
  return constant(*beside.graph, value, {is_wide ? DType::kF64 : DType::kF32});
}

Tensor stop_gradient(Tensor x) {
  return with_gradient(x, {}, [](Tensor) { return Tensors{}; });
}

Tensor with_gradient(Tensor y, const Tensors& inputs, GradientRule rule) {
  Tensors all{y};
  all.insert(all.end(), inputs.begin(), inputs.end());
  return emit(*y.graph, CustomGradient{std::make_shared<GradientRule>(std::move(rule))}, all,
              y.type());
}

void assign(Tensor state, Tensor value) {
  const TensorType type = state.type();
  expect(node_of(state).as<State>(), "only a state can be assigned");
  if (value.type().batched()) {
    throw InputError("{} cannot keep a value that has one row for each row of the batch",
                     spec_of(state).name);
  }
  value = value.type().elements() == type.elements() ? reshape(value, type.dims)
                                                     : broadcast(value, type);
  emit(*state.graph, Assign{}, {state, cast(value, type.dtype)}, {});
}

void output(const std::string& name, Tensor value) {
  emit(*value.graph, Output{name}, {value}, value.type());
}

}  // namespace lockstep
