// Ops that reshape, join and transpose.
#include "frontends/paddle/ops/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "compiler/sequences.h"
#include "core/graph.h"

namespace lockstep::ops {
namespace {

int64_t product(const Dims& dims, size_t begin, size_t end) {
  int64_t count = 1;
  for (size_t axis = begin; axis < end; ++axis) count *= dims[axis];
  return count;
}

// The elements in the same order.
Value with_type(const Op& op, Value x, const TensorType& type) {
  check_dims(type.dims);
  if (type.elements() != x.type.elements()) {
    throw InputError("cannot reshape {} to {}", to_string(x.type), to_string(type));
  }
  if (x.as<SparseGradient>() != nullptr || (x.as<Sequence>() != nullptr && type.extent.is_list()))
    x = value_of(op.scope().tensor(rows_first(x)));
  if (const auto* tensor = x.as<Tensor>())
    return value_of(regroup(*tensor, type.dims, type.extent));
  return {x.content, type};
}

// Replaces a -1 by what makes `elements` in all.
void infer_dim(Dims& dims, int64_t elements) {
  const auto unknown = std::ranges::find(dims, -1);
  if (unknown != dims.end()) *unknown = 1;
  check_dims(dims);
  if (unknown != dims.end()) *unknown = elements / element_count(dims);
}

// The axis of `shape` that follows the batch. The `outer` elements before it stay before it.
int rows_axis_in(const Dims& shape, int64_t outer, int64_t lane_rows) {
  const auto named = std::ranges::find_if(shape, Integers::repeats_in);
  int64_t before = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t dim = shape[axis];
    const bool is_batch = named != shape.end()
                              ? axis == named - shape.begin()
                              : dim == -1 || (lane_rows > 0 && dim > 0 && dim % lane_rows == 0);
    if (before == outer && is_batch) return axis;
    if (before == outer && dim != 1) {
      throw InputError("axis {} becomes {}, but must follow the batch; make it -1", axis, dim);
    }
    if (dim < 1 || dim > outer / before) break;
    before *= dim;
  }
  throw InputError("it mixes the batch's rows with an axis before them; transpose them to axis 0");
}

Value reshaped_rows(const Op& op, const Value& x, Dims shape) {
  Graph& graph = op.graph();
  const int64_t lane_rows = op.scope().environment().lane_rows;
  const int64_t outer = product(x.type.dims, 1, x.rows_axis + 1);
  const int axis = rows_axis_in(shape, outer, lane_rows);
  if (const int64_t repeats = Integers::repeats_in(shape[axis]); repeats > 0) {
    shape[axis] = repeats;
  } else if (shape[axis] != -1) {
    shape[axis] /= lane_rows;
  }
  const int64_t row_size = x.type.elements() / graph.row_capacity();
  infer_dim(shape, row_size);
  if (element_count(shape) != row_size || (outer > 1 && shape[axis] != repeats_of(graph, x.type))) {
    throw InputError("cannot reshape {} to {} for each row of the batch", to_string(x.type), shape);
  }
  std::rotate(shape.begin(), shape.begin() + axis, shape.begin() + axis + 1);
  return with_rows_on(with_type(op, x, rows_type(graph, x.type.dtype, shape, shape[0])), axis);
}

void lower_reshape(Op& op) {
  const Value x = op.value("X");
  const Dims own = shape_of(op.graph(), x);
  Dims shape = op.list("Shape", "ShapeTensor", "shape");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0) continue;
    if (axis >= own.size()) throw InputError("dim {} cannot be copied", axis);
    shape[axis] = own[axis];
  }
  op.set("Out", reshaped(op, x, shape));
}

void lower_flatten(Op& op) {
  const Value x = op.value("X");
  Dims shape = x.type.dims.empty() ? Dims{1} : shape_of(op.graph(), x);
  const int first = normal_axis(op.integer("start_axis", 1), static_cast<int>(shape.size()));
  const int last = normal_axis(op.integer("stop_axis", 1), static_cast<int>(shape.size()));
  if (first > last) throw InputError("start_axis is after stop_axis");
  shape[first] = -1;
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  op.set("Out", reshaped(op, x, shape));
}

void lower_squeeze(Op& op) {
  const Value x = op.value("X");
  Dims axes = op.integers("axes");
  if (axes.empty()) {
    for (int axis = 0; axis < x.type.rank(); ++axis) axes.push_back(axis);
  }
  const Value result = squeezed(op, x, axes);
  // The axes that later ops name would all be off by one.
  if (const Variable* declared = op.declaration("Out");
      declared != nullptr && x.type.batched() && op.scope().environment().lane_rows == 1 &&
      std::ssize(declared->dims) < result.type.rank()) {
    throw InputError("it drops the axis of a batch of one row; keep that axis");
  }
  op.set("Out", result);
}

void lower_unsqueeze(Op& op) {
  Value x = op.value("X");
  for (const int64_t axis : op.list("AxesTensor", "AxesTensorList", "axes")) {
    x = unsqueezed(op, x, axis);
  }
  op.set("Out", x);
}

// Whether all pieces hold a T, and differ in no dim but the stored `axis`.
template <typename T>
bool joinable(const std::vector<Value>& pieces, int axis) {
  if (axis >= pieces[0].type.rank()) return false;
  return std::ranges::all_of(pieces, [&](const Value& piece) {
    Dims dims = piece.type.dims;
    if (piece.type.rank() == pieces[0].type.rank()) dims[axis] = pieces[0].type.dims[axis];
    return piece.as<T>() != nullptr && dims == pieces[0].type.dims;
  });
}

// `axis` is a stored one, and not the first.
Value joined_ids(const Op& op, const std::vector<Value>& pieces, int axis) {
  TensorType type = pieces[0].type;
  const int64_t stretches = product(type.dims, 0, axis) / op.graph().row_capacity();
  Ids ids;
  for (int64_t stretch = 0; stretch < stretches; ++stretch) {
    for (const Value& piece : pieces) {
      const std::vector<Ids::Column>& own = piece.as<Ids>()->columns;
      const int64_t size = std::ssize(own) / stretches;
      std::copy_n(own.begin() + stretch * size, size, std::back_inserter(ids.columns));
    }
  }
  for (size_t i = 1; i < pieces.size(); ++i) type.dims[axis] += pieces[i].type.dims[axis];
  return {ids, type};
}

Value joined_integers(const std::vector<Value>& pieces) {
  Dims all;
  for (const Value& piece : pieces) {
    std::ranges::copy(piece.as<Integers>()->values, std::back_inserter(all));
  }
  return {Integers{all}, {pieces[0].type.dtype, {std::ssize(all)}}};
}

void lower_concat(Op& op) {
  op.refuse_inputs({"AxisTensor"});
  op.set("Out", joined(op, op.values("X"), op.integer("axis", 0)));
}

void lower_stack(Op& op) {
  const int64_t axis = op.integer("axis", 0);
  const auto with_axis = [&](const Value& piece) { return unsqueezed(op, piece, axis); };
  op.set("Y", joined(op, map_each(op.values("X"), with_axis), axis));
}

// `order` is of stored axes, and keeps the first.
Value transposed_ids(const Value& x, const std::vector<int>& order) {
  TensorType type = x.type;
  for (int axis = 0; axis < type.rank(); ++axis) type.dims[axis] = x.type.dims[order[axis]];
  const Dims strides = contiguous_strides(x.type.dims);
  Ids ids;
  for (int64_t place = 0; place < x.symbolic_elements(); ++place) {
    int64_t source = 0;
    int64_t rest = place;
    for (int axis = type.rank() - 1; axis >= 0; rest /= type.dims[axis--])
      source += rest % type.dims[axis] * strides[order[axis]];
    ids.columns.push_back(x.as<Ids>()->columns[source]);
  }
  return {ids, type};
}

void lower_transpose(Op& op) {
  const Value x = op.value("X");
  const auto stored = [&](int64_t axis) { return stored_axis(x, axis); };
  std::vector<int> order = map_each(op.integers("axis"), stored);
  const auto rows = std::ranges::find(order, 0);
  const auto rows_axis = static_cast<int>(rows - order.begin());
  if (x.type.batched() && rows != order.end()) std::rotate(order.begin(), rows, rows + 1);
  const bool moves_ids = x.as<Ids>() != nullptr && std::ssize(order) == x.type.rank() &&
                         std::set(order.begin(), order.end()).size() == order.size();
  op.set("Out", with_rows_on(moves_ids ? transposed_ids(x, order)
                                       : value_of(transpose(op.moved(rows_first(x)), order)),
                             rows_axis));
}

// Each axis is repeated so many times. One that has no rows yet may be repeated for each row.
Value tiled(const Op& op, Value x, const Dims& times) {
  for (int axis = 0; axis < std::ssize(times); ++axis) {
    if (times[axis] == 1 || Integers::repeats_in(times[axis]) > 0) continue;
    const int64_t size = fixed_size(x, axis);
    check_dims({times[axis], x.type.elements()});
    if (x.as<Ids>() != nullptr) {
      op.scope().spend(times[axis] * x.symbolic_elements());
      x = joined(op, std::vector(times[axis], x), axis);
      continue;
    }
    const int at = stored_axis(x, axis);
    Tensor all = op.moved(rows_first(x));
    TensorType type = all.type();
    if (size > 1) type.dims.insert(type.dims.begin() + at, 1);
    all = reshape(all, type.dims);
    type.dims[at] = times[axis];
    x.type.dims[at] *= times[axis];
    x = with_rows_on(value_of(reshape(broadcast(all, type), x.type.dims)), x.rows_axis);
  }
  for (int axis = 0; axis < std::ssize(times); ++axis) {
    if (Integers::repeats_in(times[axis]) == 0) continue;
    if (x.type.batched()) throw InputError("two axes would follow the batch");
    Dims once(times.size(), 1);
    once[axis] = Integers::repeats_in(times[axis]);
    x = value_of(for_each_row(op.array(tiled(op, x, once))), axis);
  }
  return x;
}

Value of_rank(const Op& op, Value x, size_t rank) {
  while (x.type.dims.size() < rank) x = unsqueezed(op, x, 0);
  return x;
}

void lower_tile(Op& op) {
  Dims times = op.list("RepeatTimes", "repeat_times_tensor", "repeat_times");
  const Value x = of_rank(op, op.value("X"), times.size());
  times.insert(times.begin(), x.type.dims.size() - times.size(), 1);
  op.set("Out", tiled(op, x, times));
}

void expand_to(Op& op, Dims shape) {
  const Value x = of_rank(op, op.value("X"), shape.size());
  const Dims own = shape_of(op.graph(), x);
  if (own.size() != shape.size()) throw InputError("X has more axes than the shape");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t full_rows = Integers::repeats_in(own[axis]) * op.scope().environment().lane_rows;
    if (shape[axis] == -1 || shape[axis] == own[axis] || shape[axis] == full_rows) {
      shape[axis] = 1;
    } else if (own[axis] != 1) {
      throw InputError("axis {} cannot be expanded, since its size is not 1", axis);
    }
  }
  op.set("Out", tiled(op, x, shape));
}

void lower_expand(Op& op) { expand_to(op, op.list("Shape", "expand_shapes_tensor", "shape")); }

void lower_expand_as(Op& op) {
  expand_to(op, op.has("Y") ? shape_of(op.graph(), op.value("Y")) : op.integers("target_shape"));
}

}  // namespace

Value reshaped(const Op& op, const Value& x, Dims shape) {
  require_whole(x);
  if (x.type.batched()) return reshaped_rows(op, x, shape);
  infer_dim(shape, x.type.elements());
  return with_type(op, x, {x.type.dtype, shape});
}

Value squeezed(const Op& op, const Value& x, const Dims& axes) {
  if (axes.empty()) return x;
  Dims shape = shape_of(op.graph(), x);
  for (const int64_t named : axes) {
    const int axis = normal_axis(named, x.type.rank());
    if (shape[axis] == 1) shape[axis] = 0;
  }
  std::erase(shape, 0);
  return reshaped(op, x, shape);
}

Value unsqueezed(const Op& op, const Value& x, int64_t axis) {
  Dims shape = shape_of(op.graph(), x);
  shape.insert(shape.begin() + normal_axis(axis, x.type.rank() + 1), 1);
  return reshaped(op, x, shape);
}

Value for_rows_of(const Op& op, const Value& x, const Value& model) {
  const int64_t rows = op.scope().environment().lane_rows * repeats_of(op.graph(), model.type);
  if (x.type.batched() || model.rows_axis > 0 || x.type.rank() == 0 || x.type.dims[0] != rows)
    return x;
  const Tensor row = one_of_equal_rows(op.scope().tensor(x), rows);
  if (row.dim(0) != 1) return x;
  Dims dims = row.dims();
  dims[0] = model.type.dims[0];
  return value_of(broadcast(row, {row.type().dtype, dims, model.type.extent}));
}

Value joined(const Op& op, const std::vector<Value>& pieces, int64_t named_axis) {
  std::ranges::for_each(pieces, require_whole);
  const auto is_batched = [](const Value& piece) { return piece.type.batched(); };
  const auto batched = std::ranges::find_if(pieces, is_batched);
  const Value& model = batched == pieces.end() ? pieces[0] : *batched;
  const int axis = stored_axis(model, named_axis);
  if (pieces.size() == 1) return model;
  if (!is_batched(model)) {
    if (model.type.rank() == 1 && joinable<Integers>(pieces, 0)) return joined_integers(pieces);
    return value_of(concat(map_each(pieces, [&](const Value& x) { return op.moved(x); }), axis));
  }
  for (const Value& piece : pieces) {
    if (is_batched(piece) && piece.rows_axis != model.rows_axis)
      throw InputError("its inputs have the batch's rows on different axes");
  }
  if (axis == 0 && model.rows_axis == 0 && pieces.size() == 2 && !is_batched(pieces[1]) &&
      pieces[1].type.rank() == model.type.rank()) {
    return {Stacked{pieces}, model.type};
  }
  if (axis > 0 && joinable<Ids>(pieces, axis))
    return with_rows_on(joined_ids(op, pieces, axis), model.rows_axis);
  const auto tensor = [&](const Value& piece) {
    return op.moved(rows_first(for_rows_of(op, piece, model)));
  };
  return with_rows_on(value_of(concat(map_each(pieces, tensor), axis)), model.rows_axis);
}

OpFamily layout_ops() {
  constexpr std::string_view kMergeNote = "The rows may merge with the axes after them";
  return {"Layout",
          {{"reshape", lower_reshape, kMergeNote},
           {"reshape2", lower_reshape, kMergeNote},
           {"flatten_contiguous_range", lower_flatten, kMergeNote},
           {"squeeze2", lower_squeeze},
           {"unsqueeze2", lower_unsqueeze},
           {"concat", lower_concat,
            "Along the rows, only to put a sample after them, for `gather` to read"},
           {"stack", lower_stack},
           {"transpose2", lower_transpose},
           {"tile", lower_tile, "Not along the rows"},
           {"expand_v2", lower_expand},
           {"expand_as_v2", lower_expand_as}}};
}

}  // namespace lockstep::ops
