// Layout, reductions and matmuls.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "compiler/builder.h"
#include "compiler/emit.h"

namespace lockstep {
namespace {

using namespace primitive;

int checked_axis(const TensorType& type, int axis) {
  if (axis < -type.rank() || axis >= type.rank()) {
    throw InputError("{} has no axis {}", to_string(type), axis);
  }
  return axis < 0 ? axis + type.rank() : axis;
}

[[noreturn]] void refuse_to_mix_rows(const char* verb, const TensorType& type) {
  throw InputError("cannot {} {} across its rows, whose number varies by step and rank", verb,
                   to_string(type));
}

// Matmuls of each slice of two rank-3 tensors, which are small enough to fuse with their
// neighbours.
Tensor multiply_slices(Tensor a, Tensor b, bool transpose_a, bool transpose_b) {
  if (a.type().batched() && b.type().extent == a.type().extent &&
      a.dim(transpose_a ? 1 : 2) == b.dim(transpose_b ? 2 : 1)) {
    const Dims dims{a.dim(0), a.dim(transpose_a ? 2 : 1), b.dim(transpose_b ? 1 : 2)};
    return emit(*a.graph, SliceMatmul{transpose_a, transpose_b},
                {cast(a, DType::kF32), cast(b, DType::kF32)}, {DType::kF32, dims, a.type().extent});
  }
  if (transpose_a) a = transpose(a, {0, 2, 1});
  if (!transpose_b) b = transpose(b, {0, 2, 1});
  if (a.dim(2) != b.dim(2)) {
    throw InputError("cannot multiply slices of width {} by slices of height {}", a.dim(2),
                     b.dim(2));
  }
  return sum(
      reshape(a, {a.dim(0), a.dim(1), 1, a.dim(2)}) * reshape(b, {b.dim(0), 1, b.dim(1), b.dim(2)}),
      {3});
}

}  // namespace

int64_t Tensor::dim(int axis) const {
  const TensorType& type = node_of(*this).type;
  return type.dims[checked_axis(type, axis)];
}

Tensor reshape(Tensor x, Dims dims) {
  const TensorType from = x.type();
  check_size({from.dtype, dims});
  if (std::ranges::any_of(dims, [](int64_t dim) { return dim < -1; })) {
    throw InputError("cannot reshape {} to {}", to_string(from), to_string({from.dtype, dims}));
  }
  if (const auto unknown = std::find(dims.begin(), dims.end(), -1); unknown != dims.end()) {
    *unknown = 1;
    *unknown = from.elements() / std::max<int64_t>(element_count(dims), 1);
  }
  const TensorType to{from.dtype, dims, from.extent};
  if (to.elements() != from.elements() ||
      std::any_of(dims.begin(), dims.end(), [](int64_t dim) { return dim < 0; })) {
    throw InputError("cannot reshape {} to {}", to_string(from), to_string(to));
  }
  if (from.batched() && (dims.empty() || dims[0] != from.dims[0])) {
    refuse_to_mix_rows("reshape", from);
  }
  return to == from ? x : emit(*x.graph, Reshape{}, {x}, to);
}

Tensor slice(Tensor x, int axis, int64_t begin, int64_t end) {
  TensorType type = x.type();
  axis = checked_axis(type, axis);
  if (begin < 0 || begin >= end || end > type.dims[axis]) {
    throw InputError("axis {} of {} has no slice {}:{}", axis, to_string(type), begin, end);
  }
  if (end - begin == type.dims[axis]) return x;
  if (type.batched() && axis == 0) refuse_to_mix_rows("slice", type);
  type.dims[axis] = end - begin;
  return emit(*x.graph, Slice{axis, begin}, {x}, type);
}

Tensor transpose(Tensor x, const std::vector<int>& permutation) {
  const TensorType from = x.type();
  const std::vector<int> in_order = all_axes(x);
  if (!std::is_permutation(permutation.begin(), permutation.end(), in_order.begin(),
                           in_order.end())) {
    throw InputError("a transposition of {} must name each axis once", to_string(from));
  }
  if (permutation == in_order) return x;
  if (from.batched() && permutation[0] != 0) refuse_to_mix_rows("transpose", from);
  TensorType to = from;
  for (int axis = 0; axis < from.rank(); ++axis) to.dims[axis] = from.dims[permutation[axis]];
  return emit(*x.graph, Transpose{permutation}, {x}, to);
}

Tensor broadcast(Tensor x, const TensorType& like) {
  const TensorType from = x.type();
  const TensorType to{from.dtype, like.dims, like.extent};
  if (from == to) return x;
  Dims padded = from.dims;
  bool fits = from.rank() <= to.rank();
  if (fits) padded.insert(padded.begin(), to.rank() - from.rank(), 1);
  for (int axis = 0; fits && axis < to.rank(); ++axis) {
    fits = padded[axis] == 1 || padded[axis] == to.dims[axis];
  }
  if (from.batched()) fits = fits && to.extent == from.extent && from.rank() == to.rank();
  if (to.batched() && !from.batched()) fits = fits && padded[0] == 1;
  if (!fits) throw InputError("cannot broadcast {} to {}", to_string(from), to_string(to));
  return emit(*x.graph, Broadcast{}, {reshape(x, padded)}, to);
}

Tensor concat(const Tensors& pieces, int axis) {
  if (pieces.empty()) throw InputError("there is nothing to concatenate");
  if (pieces.size() == 1) return pieces[0];
  TensorType type = pieces[0].type();
  axis = checked_axis(type, axis);
  if (type.batched() && axis == 0) refuse_to_mix_rows("concatenate", type);
  for (size_t i = 1; i < pieces.size(); ++i) {
    const TensorType piece = pieces[i].type();
    Dims others = piece.dims;
    if (piece.rank() == type.rank()) others[axis] = type.dims[axis];
    if (others != type.dims || piece.extent != type.extent) {
      throw InputError("cannot concatenate {} and {} along axis {}", to_string(pieces[0].type()),
                       to_string(piece), axis);
    }
    type.dims[axis] += piece.dims[axis];
    if (size_of(piece.dtype) > size_of(type.dtype)) type.dtype = piece.dtype;
  }
  return emit(*pieces[0].graph, Concat{axis}, pieces, type);
}

Tensor pad(Tensor x, int axis, int64_t size) {
  TensorType filler = x.type();
  filler.dims[axis] = size - filler.dims[axis];
  return filler.dims[axis] == 0 ? x : concat({x, constant(*x.graph, 0, filler)}, axis);
}

Tensor reduce(Reduction reduction, Tensor x, std::vector<int> axes, bool keep_dims) {
  const TensorType from = x.type();
  for (int& axis : axes) axis = checked_axis(from, axis);
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  const bool over_rows = from.batched() && !axes.empty() && axes[0] == 0;
  if (over_rows && reduction != Reduction::kSum) {
    throw InputError("the {} over a batch's rows is not supported; sums and means are",
                     name_of(reduction));
  }
  TensorType to{size_of(from.dtype) == 8 ? DType::kF64 : DType::kF32, from.dims,
                over_rows ? Extent() : from.extent};
  Dims kept;
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (std::binary_search(axes.begin(), axes.end(), axis)) {
      to.dims[axis] = 1;
    } else {
      kept.push_back(from.dims[axis]);
    }
  }
  const bool reduces = over_rows || to.dims != from.dims;
  const Tensor reduced = reduces ? emit(*x.graph, Reduce{reduction, axes}, {x}, to) : x;
  return keep_dims ? reduced : reshape(reduced, kept);
}

std::vector<int> all_axes(Tensor x) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Tensor sum(Tensor x, const std::vector<int>& axes, bool keep_dims) {
  return reduce(Reduction::kSum, x, axes, keep_dims);
}

Tensor mean(Tensor x, const std::vector<int>& axes, bool keep_dims) {
  const Tensor total = sum(x, axes, keep_dims);
  const int64_t count = x.type().elements() / total.type().elements();
  if (!x.type().batched() || total.type().batched()) return total / static_cast<double>(count);
  const int64_t count_in_row = count / x.dim(0);
  const Tensor rows = maximum(global_count(*x.graph, x.type().extent), 1);
  return total / (rows * static_cast<double>(count_in_row));
}

Tensor matmul(Tensor a, Tensor b, bool transpose_a, bool transpose_b) {
  if (a.rank() == 3 && b.rank() == 2) b = reshape(b, {1, b.dim(0), b.dim(1)});
  if (a.rank() == 2 && b.rank() == 3) a = reshape(a, {1, a.dim(0), a.dim(1)});
  if (a.rank() == 3 && b.rank() == 3) return multiply_slices(a, b, transpose_a, transpose_b);
  if (a.rank() != 2 || b.rank() != 2 || a.dim(transpose_a ? 0 : 1) != b.dim(transpose_b ? 1 : 0)) {
    throw InputError("cannot multiply {}{} by {}{}", to_string(a.type()),
                     transpose_a ? " transposed" : "", to_string(b.type()),
                     transpose_b ? " transposed" : "");
  }
  const bool over_rows = a.type().batched() && transpose_a;
  if (b.type().extent != (over_rows ? a.type().extent : Extent()) || (over_rows && transpose_b)) {
    refuse_to_mix_rows("multiply", b.type().batched() ? b.type() : a.type());
  }
  return emit(*a.graph, Matmul{transpose_a, transpose_b},
              {cast(a, DType::kF32), cast(b, DType::kF32)},
              {DType::kF32,
               {a.dim(transpose_a ? 1 : 0), b.dim(transpose_b ? 0 : 1)},
               over_rows ? Extent() : a.type().extent});
}

}  // namespace lockstep
