#include "compiler/nn/row_array.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/sequences.h"

namespace lockstep {
namespace {

Dims part_of(const Dims& dims, int begin, int end) {
  return {dims.begin() + begin, dims.begin() + end};
}

Dims after(int64_t first, Dims rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

std::vector<int> inverse_of(const std::vector<int>& permutation) {
  std::vector<int> inverse(permutation.size());
  for (int i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

Dims without_ones(Dims dims) {
  std::erase(dims, 1);
  return dims;
}

RowArray of_rank(const RowArray& x, int rank) {
  Dims dims = x.dims();
  dims.insert(dims.begin(), rank - x.rank(), 1);
  return x.reshaped(dims);
}

// The inverse of folded(), for a result whose leading dims are those of `like`.
RowArray unfolded(Tensor x, const Dims& like, int lead) {
  Dims dims = part_of(like, 0, lead);
  for (int axis = 1; axis < x.rank(); ++axis) dims.push_back(x.dim(axis));
  return {x, dims};
}

// The others are laid out as this one is.
const RowArray& largest_of(const RowArrays& all) {
  return *std::ranges::max_element(all, {}, [](const RowArray& x) {
    return std::tuple(x.batched(), element_count(x.dims()),
                      element_count(part_of(x.dims(), 0, x.lead(x.rank()))));
  });
}

// `x`, in a form that broadcasts to `dims` with `lead` axes folded. `x` has the rank of `dims`.
Tensor folded_like(const RowArray& x, const Dims& dims, int lead) {
  const Dims own = part_of(x.dims(), 0, lead);
  const Dims wanted = part_of(dims, 0, lead);
  if (x.batched() ? own == wanted : element_count(own) == 1) return x.folded(lead);
  const Dims rest = part_of(x.dims(), lead, x.rank());
  const int64_t count = element_count(wanted);
  if (x.dtype() == DType::kF32 && (x.batched() ? element_count(own) == 1 : own == wanted)) {
    const Extent extent = repeats_of_rows(x.graph(), count);
    const Tensor each = x.batched() ? to_tokens(flatten(x.folded(lead)), extent)
                                    : at_positions(reshape(x.tensor(), {count, -1}), extent);
    return reshape(each, after(each.dim(0), rest));
  }
  Dims whole = wanted;
  whole.insert(whole.end(), rest.begin(), rest.end());
  const TensorType type{x.dtype(), after(x.graph().row_capacity(), whole), Extent::rows()};
  return RowArray(broadcast(x.folded(0), type)).folded(lead);
}

// The same, with every element there.
Tensor spread(const RowArray& x, const Dims& dims, int lead, bool batched) {
  const Extent extent =
      batched ? repeats_of_rows(x.graph(), element_count(part_of(dims, 0, lead))) : Extent();
  const Dims folded = after(batched ? x.graph().capacity_of(extent) : 1,
                            part_of(dims, lead, static_cast<int>(dims.size())));
  return broadcast(folded_like(x, dims, lead), {x.dtype(), folded, extent});
}

Dims common_dims(const std::vector<Dims>& all) {
  Dims common(all[0].size(), 1);
  for (const Dims& dims : all) {
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (common[axis] == 1) common[axis] = dims[axis];
      if (dims[axis] == 1 || dims[axis] == common[axis]) continue;
      throw InputError("cannot broadcast {} and {} together", dims, common);
    }
  }
  return common;
}

// Gives them one rank, and turns them so that the largest is in order. Returns the way back.
std::vector<int> align(RowArrays& all) {
  if (all.empty()) throw InputError("an op has no operands");
  const int rank = std::ranges::max(map_each(all, [](const RowArray& x) { return x.rank(); }));
  for (RowArray& x : all) x = of_rank(x, rank);
  const std::vector<int> order = largest_of(all).order();
  for (RowArray& x : all) x = x.transposed(order);
  return inverse_of(order);
}

// A matmul reads a transposed operand as it lies.
std::pair<RowArray, bool> as_it_lies(const RowArray& x) {
  const RowArray other = swapped(x, -1, -2);
  return !x.is_in_order() && other.is_in_order() ? std::pair(other, true) : std::pair(x, false);
}

bool is_one_matrix(const RowArray& x) {
  return !x.batched() && element_count(x.dims()) == x.dim(-2) * x.dim(-1);
}

RowArray times_matrix(const RowArray& a, const RowArray& b) {
  const auto [weights, is_transposed] = as_it_lies(b.reshaped({b.dim(-2), b.dim(-1)}));
  // The leading axes need not be in order, so long as they all come before the last.
  std::vector<int> order = a.order();
  std::erase(order, a.rank() - 1);
  order.push_back(a.rank() - 1);
  const RowArray x = a.transposed(order);
  const Tensor matrix = x.batched() ? x.folded(x.rank() - 1) : reshape(x.tensor(), {-1, x.dim(-1)});
  return unfolded(matmul(matrix, weights.tensor(), false, is_transposed), x.dims(), x.rank() - 1)
      .transposed(inverse_of(order));
}

}  // namespace

RowArray::RowArray(Tensor tensor, Dims dims)
    : tensor_(tensor), dims_(std::move(dims)), order_(dims_.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  check_size({DType::kF32, dims_});
  const TensorType type = tensor.type();
  if (std::ranges::any_of(dims_, [](int64_t dim) { return dim < 1; }) ||
      type.elements() / (type.batched() ? graph().row_capacity() : 1) != element_count(dims_)) {
    throw InputError("cannot give {} the shape {}", to_string(type), dims_);
  }
}

RowArray::RowArray(Tensor tensor)
    : RowArray(tensor, part_of(tensor.dims(), tensor.type().batched() ? 1 : 0, tensor.rank())) {}

int RowArray::checked(int axis) const {
  if (axis < -rank() || axis >= rank())
    throw InputError("the shape {} has no axis {}", dims_, axis);
  return axis < 0 ? axis + rank() : axis;
}

bool RowArray::is_in_order() const {
  std::vector<int> axes = order_;
  std::erase_if(axes, [&](int axis) { return dims_[axis] == 1; });
  return std::ranges::is_sorted(axes);
}

int RowArray::lead(int most) const {
  if (!batched()) return 0;
  const int64_t repeats = tensor_.dim(0) / graph().row_capacity();
  int count = 0;
  int64_t product = 1;
  while (count < std::min(most, rank()) && repeats % (product *= dims_[count]) == 0) ++count;
  return count;
}

RowArray RowArray::in_order() const {
  if (is_in_order()) return *this;
  int fixed = 0;
  while (order_[fixed] == fixed) ++fixed;
  const RowArray stored = transposed(order_);
  const int count = stored.lead(fixed);
  std::vector<int> permutation{0};
  const std::vector<int> places = inverse_of(order_);
  for (int axis = count; axis < rank(); ++axis) permutation.push_back(1 + places[axis] - count);
  return {transpose(stored.folded(count), permutation), dims_};
}

Tensor RowArray::folded(int lead) const {
  const Tensor stored = in_order().tensor_;
  const Dims rest = part_of(dims_, lead, rank());
  if (!batched()) return reshape(stored, after(1, rest));
  const Extent extent = repeats_of_rows(graph(), element_count(part_of(dims_, 0, lead)));
  return regroup(stored, after(graph().capacity_of(extent), rest), extent);
}

Tensor RowArray::tensor() const {
  return batched() ? folded(0) : reshape(in_order().tensor_, dims_);
}

RowArray RowArray::transposed(const std::vector<int>& permutation) const {
  if (!std::ranges::is_permutation(permutation, order_))
    throw InputError("a transposition of {} must name each axis once", dims_);
  RowArray result = *this;
  const std::vector<int> places = inverse_of(permutation);
  for (int axis = 0; axis < rank(); ++axis) {
    result.dims_[axis] = dims_[permutation[axis]];
    result.order_[axis] = places[order_[axis]];
  }
  // Axes of size 1 lie anywhere, so they stay in their own places.
  std::vector<int> others = result.order_;
  std::erase_if(others, [&](int axis) { return result.dims_[axis] == 1; });
  for (int axis = 0, next = 0; axis < rank(); ++axis)
    result.order_[axis] = result.dims_[axis] == 1 ? axis : others[next++];
  return result;
}

RowArray RowArray::reshaped(const Dims& dims) const {
  if (is_in_order() || without_ones(dims) != without_ones(dims_)) return {in_order().tensor_, dims};
  // Only axes of size 1 come and go, so the others can stay as they lie.
  RowArray result(tensor_, dims);
  std::vector<int> places;
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (dims[axis] > 1) places.push_back(axis);
  }
  auto next = places.begin();
  for (const int axis : order_) {
    if (dims_[axis] == 1) continue;
    result.order_[*next++] = places[without_ones(part_of(dims_, 0, axis)).size()];
  }
  return result;
}

RowArray with_axis(const RowArray& x, int place) {
  Dims dims = x.dims();
  dims.insert(dims.begin() + place, 1);
  return x.reshaped(dims);
}

RowArray swapped(const RowArray& x, int first, int second) {
  std::vector<int> permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[x.checked(first)], permutation[x.checked(second)]);
  return x.transposed(permutation);
}

RowArray along(const RowArray& x, const std::vector<int>& axes,
               const std::function<Tensor(Tensor, const std::vector<int>&)>& function) {
  const std::vector<int> places = inverse_of(x.order());
  const RowArray stored = x.transposed(x.order());
  std::vector<int> own = map_each(axes, [&](int axis) { return places[x.checked(axis)]; });
  const int lead = stored.lead(own.empty() ? x.rank() : std::ranges::min(own));
  for (int& axis : own) axis += 1 - lead;
  return unfolded(function(stored.folded(lead), own), stored.dims(), lead).transposed(places);
}

RowArray slice(const RowArray& x, int axis, int64_t begin, int64_t end, int64_t step) {
  if (step < 1 || step > x.dim(axis)) throw InputError("a slice cannot have the step {}", step);
  return along(x, {axis}, [&](Tensor all, const std::vector<int>& axes) {
    const int at = axes[0];
    const Tensor part = slice(all, at, begin, end);
    if (step == 1) return part;
    Dims dims = part.dims();
    dims[at] = ceil_div(end - begin, step);
    Dims steps = dims;
    steps.insert(steps.begin() + at + 1, step);
    return reshape(slice(reshape(pad(part, at, dims[at] * step), steps), at + 1, 0, 1), dims);
  });
}

RowArray concat(const RowArrays& pieces, int axis) {
  RowArrays all = pieces;
  const std::vector<int> back = align(all);
  const RowArray& model = largest_of(all);
  axis = back[model.checked(axis)];
  const int lead = model.lead(axis);
  const Tensors folded = map_each(all, [&](const RowArray& x) {
    if (part_of(x.dims(), 0, lead) != part_of(model.dims(), 0, lead))
      throw InputError("cannot concatenate {} and {}", x.dims(), model.dims());
    return spread(x, x.dims(), lead, model.batched());
  });
  return unfolded(concat(folded, 1 + axis - lead), model.dims(), lead).transposed(back);
}

RowArray expand(const RowArray& x, const Dims& dims) {
  if (x.rank() > std::ssize(dims)) throw InputError("cannot expand {} to {}", x.dims(), dims);
  const RowArray all = of_rank(x, static_cast<int>(dims.size()));
  if (all.dims() == dims) return all;
  const auto same = static_cast<int>(std::ranges::mismatch(all.dims(), dims).in2 - dims.begin());
  return {spread(all, dims, all.is_in_order() ? all.lead(same) : 0, x.batched()), dims};
}

RowArray for_each_row(const RowArray& x) {
  return x.batched() ? x : RowArray(spread(x, x.dims(), 0, true), x.dims());
}

RowArray elementwise(const RowArrays& operands,
                     const std::function<Tensor(const Tensors&)>& function) {
  RowArrays all = operands;
  const std::vector<int> back = align(all);
  const Dims dims = common_dims(map_each(all, [](const RowArray& x) { return x.dims(); }));
  const RowArray& model = largest_of(all);
  // An axis that the largest operand lacks stays apart.
  const auto same = static_cast<int>(std::ranges::mismatch(model.dims(), dims).in2 - dims.begin());
  const int lead = model.lead(same);
  const Tensor result =
      function(map_each(all, [&](const RowArray& x) { return folded_like(x, dims, lead); }));
  return RowArray(result, dims).transposed(back);
}

RowArray map(ScalarOp op, const RowArrays& operands) {
  if (std::ssize(operands) != operand_count(op))
    throw InputError("{} takes {} operands", name_of(op), operand_count(op));
  return elementwise(operands, [op](const Tensors& x) { return map(op, x); });
}

RowArray cast(const RowArray& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return elementwise({x}, [dtype](const Tensors& own) { return cast(own[0], dtype); });
}

RowArray reduce(Reduction reduction, const RowArray& x, const std::vector<int>& axes) {
  return along(x, axes, [reduction](Tensor all, const std::vector<int>& own) {
    return reduce(reduction, all, own, true);
  });
}

RowArray sum_over_rows(const RowArray& x) {
  return {sum(for_each_row(x).folded(0), {0}), x.dims()};
}

RowArray matmul(const RowArray& first, const RowArray& second) {
  if (std::min(first.rank(), second.rank()) < 2 || first.dim(-1) != second.dim(-2))
    throw InputError("cannot multiply {} by {}", first.dims(), second.dims());
  const int rank = std::max(first.rank(), second.rank());
  const RowArray a = of_rank(first, rank);
  const RowArray b = of_rank(second, rank);
  if (is_one_matrix(b)) return times_matrix(a, b);
  if (is_one_matrix(a))
    return swapped(times_matrix(swapped(b, -1, -2), swapped(a, -1, -2)), -1, -2);
  const int lead = rank - 2;
  Dims dims = common_dims({part_of(a.dims(), 0, lead), part_of(b.dims(), 0, lead)});
  dims.insert(dims.end(), {a.dim(-2), b.dim(-1)});
  if (!a.batched() || !b.batched()) {
    const RowArray terms = map(ScalarOp::kMul, {with_axis(a, rank), with_axis(b, lead)});
    return reduce(Reduction::kSum, terms, {-2}).reshaped(dims);
  }
  const auto slices = [&](const RowArray& x) {
    const auto [stored, is_transposed] = as_it_lies(x);
    Dims own = part_of(dims, 0, lead);
    own.insert(own.end(), {stored.dim(-2), stored.dim(-1)});
    return std::pair(expand(stored, own).folded(lead), is_transposed);
  };
  const auto [left, transposes_left] = slices(a);
  const auto [right, transposes_right] = slices(b);
  return {matmul(left, right, transposes_left, transposes_right), dims};
}

}  // namespace lockstep
