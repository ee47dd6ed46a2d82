#include "frontends/paddle/ops/rows.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/sequences.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

template <typename List>
List with_first_on(List list, int axis) {
  if (axis > 0) std::rotate(list.begin(), list.begin() + 1, list.begin() + axis + 1);
  return list;
}

bool has_equal_rows(Tensor whole) {
  using namespace primitive;
  std::set<int> seen;
  Tensors open{whole};
  while (!open.empty()) {
    const Tensor x = open.back();
    open.pop_back();
    const Node& node = node_of(x);
    if (!seen.insert(x.id).second || node.is<Constant>() || x.dim(0) == 1) continue;
    const auto* turn = node.as<Transpose>();
    const auto* join = node.as<Concat>();
    const bool keeps_rows = node.is<Map, Broadcast, Slice, Reshape, CustomGradient>() ||
                            (turn != nullptr && turn->permutation[0] == 0) ||
                            (join != nullptr && join->axis > 0);
    if (!keeps_rows) return false;
    for (const Tensor input : inputs_of(x)) {
      const bool is_one_value = node_of(input).is<Constant>() || input.type().elements() == 1;
      if (is_one_value) continue;
      if (node.is<Reshape>() && input.dim(0) != x.dim(0)) return false;
      open.push_back(input);
      if (node.is<CustomGradient>()) break;
    }
  }
  return true;
}

}  // namespace

int64_t repeats_of(const Graph& graph, const TensorType& type) {
  return type.dims[0] / graph.row_capacity();
}

TensorType rows_type(Graph& graph, DType dtype, Dims dims, int64_t repeats) {
  const Extent extent = repeats_of_rows(graph, repeats);
  dims[0] = graph.capacity_of(extent);
  check_dims(dims);
  return {dtype, dims, extent};
}

Dims shape_of(const Graph& graph, const Value& x) {
  require_whole(x);
  Dims dims = x.type.dims;
  if (x.type.batched()) dims[0] = Integers::rows_times(repeats_of(graph, x.type));
  return with_first_on(dims, x.rows_axis);
}

int stored_axis(const Value& x, int64_t axis) {
  const int own = normal_axis(axis, x.type.rank());
  if (own == x.rows_axis) return 0;
  return own < x.rows_axis ? own + 1 : own;
}

Value rows_first(Value x) { return with_rows_on(std::move(x), 0); }

Value with_rows_on(Value x, int axis) {
  x.rows_axis = x.type.batched() ? axis : 0;
  return x;
}

RowArray array_of(Tensor stored, int rows_axis) {
  Dims dims = stored.dims();
  if (stored.type().batched()) dims[0] = repeats_of(*stored.graph, stored.type());
  return RowArray(stored, dims).transposed(with_first_on(all_axes(stored), rows_axis));
}

Value value_of(const RowArray& x, int rows_axis) {
  if (!x.batched()) return value_of(x.tensor());
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + rows_axis, order.begin() + rows_axis + 1);
  return with_rows_on(value_of(x.transposed(order).folded(1)), rows_axis);
}

Tensor one_of_equal_rows(Tensor x, int64_t rows) {
  const bool fits = !x.type().batched() && x.rank() > 0 && x.dim(0) == rows && has_equal_rows(x);
  return fits ? slice(x, 0, 0, 1) : x;
}

void require_whole(const Value& x) {
  if (x.selection) {
    throw InputError(
        "an input holds only some of the batch's rows or elements, so only elementwise ops, and "
        "the sum or mean of it all, can read it; multiply by a mask instead");
  }
  if (x.as<Stacked>() != nullptr) {
    throw InputError(
        "an input has other rows after the batch's, so only gather, and slices that part the two, "
        "can read it");
  }
  if (x.as<TensorArray>() != nullptr) throw InputError("an input is a tensor array");
}

}  // namespace lockstep::ops
