// Ops that move elements. They also apply to ids and to known integers, which stay symbolic.
#include <algorithm>

#include "base/error.h"
#include "core/graph.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

int64_t product(const Dims& dims, size_t begin, size_t end) {
  int64_t count = 1;
  for (size_t axis = begin; axis < end; ++axis) count *= dims[axis];
  return count;
}

// The elements in one row of the batch, after `axis`.
int64_t inner_size(const Value& x, int axis) {
  return product(x.type.dims, axis + 1, x.type.dims.size());
}

Value with_dims(Value x, const Dims& dims, const Op& op) {
  check_dims(dims);
  if (x.as<SparseGradient>() != nullptr) x = value_of(op.scope().tensor(x));
  if (const auto* tensor = x.as<Tensor>()) return value_of(reshape(*tensor, dims));
  const TensorType to{x.type.dtype, dims, x.type.extent};
  if (to.elements() != x.type.elements() ||
      (to.batched() && (dims.empty() || dims[0] != x.type.dims[0]))) {
    throw InputError("cannot reshape {} to {}", to_string(x.type), to_string(to));
  }
  return {x.content, to};
}

Value unfolded_input(const Op& op, std::string_view parameter) {
  const Value x = op.value(parameter);
  return x.folded ? value_of(op.scope().tensor(x)) : x;
}

// Axis 0 of the result is the batch, or a whole multiple of it.
Value reshape_rows(const Op& op, const Value& x, Dims target) {
  const int64_t row_size = inner_size(x, 0);
  const bool names_rows = target[0] == 0 || target[0] == Integers::kRows ||
                          target[0] == op.scope().environment().lane_rows;
  if (!names_rows && target[0] != -1) {
    throw InputError("axis 0 becomes {}, but must follow the batch; make it -1", target[0]);
  }
  target.erase(target.begin());
  const auto unknown = std::ranges::find(target, -1);
  const bool infers = names_rows && unknown != target.end();
  if (infers) *unknown = 1;
  check_dims(target);
  const int64_t multiple = row_size / element_count(target);
  if (infers) *unknown = multiple;
  const bool folds = !names_rows && multiple > 1;
  if (folds) target.insert(target.begin(), multiple);
  target.insert(target.begin(), x.type.dims[0]);
  Value result = with_dims(x, target, op);
  result.folded = folds;
  return result;
}

void lower_reshape(Op& op) {
  const Value x = op.value("X");
  Dims target = op.list("Shape", "ShapeTensor", "shape");
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (target[axis] != 0) continue;
    if (x.folded || axis >= x.type.dims.size()) throw InputError("dim {} cannot be copied", axis);
    if (axis > 0 || !x.type.batched()) target[axis] = x.type.dims[axis];
  }
  if (x.type.batched() && !target.empty()) {
    op.set("Out", reshape_rows(op, x, target));
    return;
  }
  if (const auto unknown = std::ranges::find(target, -1); unknown != target.end()) {
    *unknown = 1;
    check_dims(target);
    *unknown = x.type.elements() / element_count(target);
  }
  op.set("Out", with_dims(x, target, op));
}

void lower_flatten(Op& op) {
  const Value x = unfolded_input(op, "X");
  Dims dims = x.type.dims.empty() ? Dims{1} : x.type.dims;
  const int first = normal_axis(op.integer("start_axis", 1), static_cast<int>(dims.size()));
  const int last = normal_axis(op.integer("stop_axis", 1), static_cast<int>(dims.size()));
  if (first > last) throw InputError("start_axis is after stop_axis");
  dims[first] = product(dims, first, last + 1);
  dims.erase(dims.begin() + first + 1, dims.begin() + last + 1);
  op.set("Out", with_dims(x, dims, op));
}

// Drops those of `axes` whose size is 1, but never the batch's.
Value squeezed(const Op& op, const Value& x, const Dims& axes) {
  Dims dims = x.type.dims;
  for (const int64_t named : axes) {
    const int axis = normal_axis(named, x.type.rank());
    if (dims[axis] == 1 && (axis > 0 || !x.type.batched())) dims[axis] = 0;
  }
  std::erase(dims, 0);
  return with_dims(x, dims, op);
}

void lower_squeeze(Op& op) {
  const Value x = unfolded_input(op, "X");
  Dims axes = op.integers("axes");
  if (axes.empty()) {
    for (int axis = 0; axis < x.type.rank(); ++axis) axes.push_back(axis);
  }
  op.set("Out", squeezed(op, x, axes));
}

Value unsqueezed(const Op& op, const Value& x, int64_t axis) {
  Dims dims = x.type.dims;
  dims.insert(dims.begin() + normal_axis(axis, x.type.rank() + 1), 1);
  return with_dims(x, dims, op);
}

void lower_unsqueeze(Op& op) {
  Value x = unfolded_input(op, "X");
  for (const int64_t axis : op.list("AxesTensor", "AxesTensorList", "axes")) {
    x = unsqueezed(op, x, axis);
  }
  op.set("Out", x);
}

// Appends, from the `outer`th stretch along `axis`, the columns at places [begin, end).
void append_columns(const Value& x, int axis, int64_t outer, int64_t begin, int64_t end, Ids& to) {
  const auto first = x.as<Ids>()->columns.begin() + outer * inner_size(x, axis - 1);
  to.columns.insert(to.columns.end(), first + begin * inner_size(x, axis),
                    first + end * inner_size(x, axis));
}

// Whether all pieces hold a T, and differ in no dim but `axis`.
template <typename T>
bool joinable(const std::vector<Value>& pieces, int axis) {
  return std::ranges::all_of(pieces, [&](const Value& piece) {
    Dims dims = piece.type.dims;
    if (piece.type.rank() == pieces[0].type.rank()) dims[axis] = pieces[0].type.dims[axis];
    return piece.as<T>() != nullptr && !piece.folded && dims == pieces[0].type.dims;
  });
}

Value joined(const Op& op, const std::vector<Value>& pieces, int64_t named_axis) {
  TensorType type = pieces[0].type;
  const int axis = normal_axis(named_axis, type.rank());
  if (axis > 0 && joinable<Ids>(pieces, axis)) {
    Ids ids;
    for (int64_t outer = 0; outer < product(type.dims, 1, axis); ++outer) {
      for (const Value& piece : pieces) {
        append_columns(piece, axis, outer, 0, piece.type.dims[axis], ids);
      }
    }
    for (size_t i = 1; i < pieces.size(); ++i) type.dims[axis] += pieces[i].type.dims[axis];
    return {ids, type};
  }
  if (type.rank() == 1 && joinable<Integers>(pieces, axis)) {
    Dims all;
    for (const Value& piece : pieces) {
      std::ranges::copy(piece.as<Integers>()->values, std::back_inserter(all));
    }
    type.dims = {std::ssize(all)};
    return {Integers{all}, type};
  }
  return value_of(concat(map_each(pieces, [&](const Value& x) { return op.moved(x); }), axis));
}

void lower_concat(Op& op) {
  op.refuse_inputs({"AxisTensor"});
  op.set("Out", joined(op, op.values("X"), op.integer("axis", 0)));
}

void lower_stack(Op& op) {
  std::vector<Value> pieces = op.values("X");
  for (Value& piece : pieces) {
    if (!piece.folded) piece = unsqueezed(op, piece, op.integer("axis", 0));
  }
  op.set("Y", joined(op, pieces, op.integer("axis", 0)));
}

Value sliced(const Op& op, const Value& x, int axis, int64_t begin, int64_t end) {
  if (begin < 0 || begin >= end || end > x.type.dims[axis]) {
    throw InputError("axis {} of {} has no slice {}:{}", axis, to_string(x.type), begin, end);
  }
  TensorType type = x.type;
  type.dims[axis] = end - begin;
  if (x.as<Ids>() != nullptr && axis > 0) {
    Ids ids;
    for (int64_t outer = 0; outer < product(type.dims, 1, axis); ++outer) {
      append_columns(x, axis, outer, begin, end, ids);
    }
    return {ids, type};
  }
  if (const auto* known = x.as<Integers>(); known != nullptr && type.rank() == 1) {
    return {Integers{{known->values.begin() + begin, known->values.begin() + end}}, type};
  }
  return value_of(slice(op.moved(x), axis, begin, end));
}

// Whether rows [begin, end) are all the rows of any batch that Paddle would run.
bool spans_the_batch(const Op& op, int64_t begin, int64_t end) {
  const int64_t lane_rows = op.scope().environment().lane_rows;
  return begin == 0 &&
         (end == Integers::kRows || end >= (lane_rows > 0 ? lane_rows : op.graph().row_capacity()));
}

void lower_slice(Op& op) {
  Value x = unfolded_input(op, "Input");
  const Dims axes = op.integers("axes");
  const Dims starts = op.list("StartsTensor", "StartsTensorList", "starts");
  const Dims ends = op.list("EndsTensor", "EndsTensorList", "ends");
  if (starts.size() != axes.size() || ends.size() != axes.size()) {
    throw InputError("axes, starts and ends differ in length");
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = normal_axis(axes[i], x.type.rank());
    if (axis == 0 && x.type.batched()) {
      if (spans_the_batch(op, starts[i], ends[i])) continue;
      throw InputError("it takes some of the batch's rows, whose number varies by step and rank");
    }
    const int64_t size = x.type.dims[axis];
    const auto place = [size](int64_t named) {
      if (named == Integers::kRows) throw InputError("a bound is the number of rows");
      return std::clamp<int64_t>(named < 0 ? named + size : named, 0, size);
    };
    x = sliced(op, x, axis, place(starts[i]), place(ends[i]));
  }
  op.set("Out", squeezed(op, x, op.integers("decrease_axis")));
}

void lower_split(Op& op) {
  op.refuse_inputs({"AxisTensor", "SectionsTensorList"});
  const Value x = unfolded_input(op, "X");
  const int axis = normal_axis(op.integer("axis", 0), x.type.rank());
  const int64_t size = x.type.dims[axis];
  Dims sections = op.integers("sections");
  const int64_t count = op.integer("num", 0);
  if (const int64_t parts = count > 0 ? count : std::ssize(sections);
      parts != std::ssize(op.outputs_under("Out"))) {
    throw InputError("it makes {} parts, but has {} outputs", parts,
                     op.outputs_under("Out").size());
  }
  if (count > 0) {
    if (size % count != 0) throw InputError("{} does not split into {} parts", size, count);
    sections.assign(count, size / count);
  }
  int64_t rest = size;
  for (const int64_t section : sections) rest -= std::clamp<int64_t>(section, 0, size);
  int64_t begin = 0;
  for (size_t i = 0; i < sections.size(); ++i) {
    const int64_t end = begin + (sections[i] == -1 ? rest : sections[i]);
    op.set("Out", sliced(op, x, axis, begin, end), i);
    begin = end;
  }
}

void lower_transpose(Op& op) {
  const Tensor x = op.moved("X");
  const auto normal = [&](int64_t axis) { return normal_axis(axis, x.rank()); };
  op.set("Out", transpose(x, map_each(op.integers("axis"), normal)));
}

}  // namespace

OpFamily layout_ops() {
  constexpr std::string_view kFoldNote =
      "If axis 0 becomes a multiple of the batch, only lookups and reshapes may read the result";
  return {"Layout",
          {{"reshape", lower_reshape, kFoldNote},
           {"reshape2", lower_reshape, kFoldNote},
           {"flatten_contiguous_range", lower_flatten},
           {"squeeze2", lower_squeeze},
           {"unsqueeze2", lower_unsqueeze},
           {"concat", lower_concat},
           {"stack", lower_stack},
           {"slice", lower_slice},
           {"split", lower_split},
           {"transpose2", lower_transpose}}};
}

}  // namespace lockstep::ops
