// Ops that read or give indices. An index that only the step knows picks by a one-hot comparison.
#include "frontends/paddle/ops/indexing.h"

#include <cmath>
#include <limits>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/nn/row_layers.h"
#include "compiler/sequences.h"
#include "frontends/paddle/ops/layout.h"

namespace lockstep::ops {
namespace {

// Of the comparisons that one op makes for each row of the batch, or once.
constexpr int64_t kMaxComparisonsInRow = 1 << 22;
constexpr int64_t kMaxComparisons = 1 << 28;
constexpr int64_t kMaxTopK = 1024;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// f32: 0, 1, 2 and so on.
Tensor places_up_to(Graph& graph, int64_t size) {
  if (size < 1 || size > int64_t{1} << kFloatBits)
    throw InputError("an axis has {} places, but must have from 1 to 2^{}", size, kFloatBits);
  return iota(graph, size);
}

// With a last axis of size 1.
Tensor as_column(Tensor x) {
  Dims dims = x.dims();
  dims.push_back(1);
  return reshape(x, dims);
}

// The same in f32. A step that uses them is refused unless they are from 0 to `size` - 1.
Tensor checked_indices(const Op& op, const Value& indices, int64_t size) {
  const Tensor x = cast(op.scope().tensor(rows_first(indices)), DType::kF32);
  // A copy, so that the check holds only where the result is used.
  const Tensor copy = stop_gradient(x);
  op.scope().integers().require_none(1 - (x > -1) * (x < static_cast<double>(size)), copy,
                                     fmt::format("has an index outside 0 to {}", size - 1));
  return copy;
}

Tensor one_hot(const Op& op, const Value& indices, int64_t size) {
  const Tensor places = places_up_to(op.graph(), size);
  const bool batched = indices.type.batched();
  const int64_t count = indices.type.elements() / (batched ? op.graph().row_capacity() : 1);
  if (count > (batched ? kMaxComparisonsInRow : kMaxComparisons) / size) {
    throw InputError(
        "it compares {} computed indices with each of {} places, which is too many; compute the "
        "ids in the data instead",
        count, size);
  }
  return equals(as_column(checked_indices(op, indices, size)), places);
}

// The rows that `chosen`, which is one-hot, picks. A matmul alone would spread one infinity over
// all rows as NaN, so a second one carries where they are. NaN counts as both infinities.
Tensor chosen_rows(Tensor chosen, Tensor matrix) {
  const Tensor high = 1 - (matrix < kInfinity);
  const Tensor low = 1 - (matrix > -kInfinity);
  const Tensor kind = matmul(chosen, stop_gradient(high + 2 * low));
  const Tensor infinity = constant(*matrix.graph, kInfinity);
  return matmul(chosen, or_zero(equals(high + low, 0), matrix)) +
         (or_zero(equals(kind, 1) + equals(kind, 3), infinity) - or_zero(kind > 1, infinity));
}

// The elements of `x` along `axis`, at places that `indices` has along that axis.
Value taken_along(const Op& op, const Value& x, int64_t axis, const Value& indices) {
  const int64_t size = fixed_size(x, axis);
  places_up_to(op.graph(), size);
  if (indices.type.batched()) {
    fixed_size(indices, axis);
    if (x.type.batched() &&
        (x.rows_axis != indices.rows_axis || x.type.extent != indices.type.extent))
      throw InputError("its inputs have different rows");
  }
  const int rows_axis = std::max(x.rows_axis, indices.rows_axis);
  const RowArray all = op.array(x);
  const RowArray places = array_of(checked_indices(op, indices, size), indices.rows_axis);
  if (const RowArray& fixed = all.batched() ? places : all;
      all.batched() != places.batched() && fixed.dim(rows_axis) != 1) {
    throw InputError("only one of its inputs follows the batch on axis {}", rows_axis);
  }
  return value_of(take_along(all, static_cast<int>(axis), places), rows_axis);
}

Value gathered(const Op& op, const Value& x, int64_t named_axis, const Value& indices) {
  if (const auto* stacked = indices.as<Stacked>()) {
    const auto part = [&](const Value& own) { return gathered(op, x, named_axis, own); };
    return joined(op, map_each(stacked->parts, part), named_axis);
  }
  const int axis = normal_axis(named_axis, x.type.rank());
  const Value vector = reshaped(op, indices, {-1});
  Value result;
  if (const std::optional<Dims> places = op.known(vector)) {
    result = picked(op, x, axis, *places);
  } else if (axis == 0 && !x.type.batched()) {
    result = rows_at(op, op.moved(x), vector, {});
  } else if (!vector.type.batched()) {
    Dims shape(x.type.rank(), 1);
    shape[axis] = -1;
    result = taken_along(op, x, axis, reshaped(op, vector, shape));
  } else {
    throw InputError("indices that follow the batch can only gather along axis 0 of a weight");
  }
  return indices.type.rank() == 0 ? squeezed(op, result, {axis}) : result;
}

void lower_gather(Op& op) {
  const Dims axis = op.list("Axis", "", op.type == "gather" ? "axis" : "dim");
  op.set("Out", gathered(op, op.value("X"), axis.empty() ? 0 : axis[0], op.value("Index")));
}

void lower_take_along(Op& op) {
  op.set("Result", taken_along(op, op.value("Input"), op.integer("Axis", 0), op.value("Index")));
}

void lower_index_sample(Op& op) {
  op.set("Out", taken_along(op, op.value("X"), 1, op.value("Index")));
}

void lower_one_hot(Op& op) {
  const Value x = op.value("X");
  const Dims depth = op.list("depth_tensor", "", "depth");
  if (depth.size() != 1) throw InputError("depth must be one number");
  op.set("Out", with_rows_on(value_of(one_hot(op, x, depth[0])), x.rows_axis));
}

void lower_sequence_mask(Op& op) {
  const Dims length = op.list("MaxLenTensor", "", "maxlen");
  if (length.size() != 1 || length[0] < 1) {
    throw InputError("its length would vary by batch; give it a maxlen");
  }
  const Tensor lengths = cast(op.scope().tensor(op.value("X")), DType::kF32);
  op.set("Y", cast(places_up_to(op.graph(), length[0]) < as_column(lengths),
                   op.number_for_result(0).type().dtype));
}

struct Largest {
  Tensor values;
  // In f32.
  Tensor places;
};

// In order, and the first of equal ones first. `axis` is a stored one.
Largest largest_of(const Op& op, Tensor x, int axis, int64_t count) {
  const int64_t size = x.dim(axis);
  if (count < 1 || count > std::min(size, kMaxTopK))
    throw InputError("k is {}, but must be from 1 to {}", count, std::min(size, kMaxTopK));
  Graph& graph = op.graph();
  const Tensor places = along_axis(places_up_to(graph, size), x, axis);
  const Tensor last = constant(graph, static_cast<double>(size - 1));
  Tensor is_left = constant(graph, 1);
  Tensors values;
  Tensors found;
  for (int64_t turn = 0; turn < count; ++turn) {
    const Tensor best =
        reduce(Reduction::kMax, select(is_left, x, constant(graph, -kInfinity)), {axis}, true);
    const Tensor is_best = is_left * cast(equals(x, best), DType::kF32);
    found.push_back(reduce(Reduction::kMin, select(is_best, places, last), {axis}, true));
    const Tensor is_chosen = equals(places, found.back());
    values.push_back(sum(or_zero(is_chosen, x), {axis}, true));
    is_left = is_left - is_chosen;
  }
  return {concat(values, axis), stop_gradient(concat(found, axis))};
}

void lower_top_k(Op& op) {
  const Value x = op.value("X");
  const Dims count = op.list("K", "", "k");
  const int64_t axis = op.integer("axis", -1);
  fixed_size(x, axis);
  const double sign = op.flag("largest", true) ? 1 : -1;
  const auto [values, places] = largest_of(op, op.moved(rows_first(x)) * sign, stored_axis(x, axis),
                                           count.empty() ? 1 : count[0]);
  op.set("Out", with_rows_on(value_of(values * sign), x.rows_axis));
  op.set("Indices", with_rows_on(value_of(cast(places, DType::kF64)), x.rows_axis));
}

void lower_arg_max(Op& op) {
  Value x = op.value("X");
  if (op.flag("flatten")) x = reshaped(op, x, {-1});
  const int64_t axis = op.flag("flatten") ? 0 : op.integer("axis", -1);
  fixed_size(x, axis);
  const Tensor places = largest_of(op, op.moved(rows_first(x)), stored_axis(x, axis), 1).places;
  const Value result = with_rows_on(value_of(cast(places, DType::kF64)), x.rows_axis);
  op.set("Out", op.flag("keepdims") ? result : squeezed(op, result, {axis}));
}

// In a race of exponential times, each place wins in proportion to its weight.
Tensor race(const Op& op, Tensor weights, uint64_t part) {
  return weights / -logarithm(random_uniform(op.graph(), weights.type(), op.salt(part)));
}

// The weights are laid out as a square. Each sample draws a row, and then a place in that row.
Tensor drawn_with_replacement(const Op& op, Tensor weights, int64_t count) {
  const auto side = static_cast<int64_t>(std::ceil(std::sqrt(weights.dim(0))));
  const Tensor square = reshape(pad(weights, 0, side * side), {side, side});
  const Tensor totals = broadcast(sum(square, {1}), {DType::kF32, {count, side}});
  const Tensor row = largest_of(op, race(op, totals, 0), 1, 1).places;
  const Tensor in_row = matmul(equals(row, iota(op.graph(), side)), square);
  const Tensor column = largest_of(op, race(op, in_row, 1), 1, 1).places;
  return reshape(row * static_cast<double>(side) + column, {count});
}

void lower_multinomial(Op& op) {
  const Tensor weights = cast(op.scope().tensor(op.value("X")), DType::kF32);
  const int64_t count = op.integer("num_samples", 1);
  check_dims({count});
  if (weights.rank() != 1 || weights.type().batched())
    throw InputError("X must be one vector of weights, for the whole batch");
  places_up_to(op.graph(), weights.dim(0));
  const Tensor drawn = op.flag("replacement")
                           ? drawn_with_replacement(op, weights, count)
                           : largest_of(op, race(op, weights, 0), 0, count).places;
  op.set("Out", cast(drawn, DType::kF64));
}

}  // namespace

Value rows_at(const Op& op, Tensor table, const Value& indices, const LookupOptions& options) {
  const int64_t size = table.dim(0);
  TensorType type = indices.type;
  for (int axis = 1; axis < table.rank(); ++axis) type.dims.push_back(table.dim(axis));
  const Tensor matrix = flatten(table);
  Tensor rows;
  if (const std::optional<Dims> places = op.known(indices)) {
    rows = *picked(op, value_of(matrix), 0, *places).as<Tensor>();
  } else if (op.scope().can_look_up(table, indices)) {
    rows = op.scope().look_up_each(table, indices, options);
    return with_rows_on(value_of(regroup(rows, type.dims, type.extent)), indices.rows_axis);
  } else {
    const Tensor chosen = one_hot(op, reshaped(op, rows_first(indices), {-1}), size);
    // A matmul would round integers.
    rows = matrix.dim(1) == 1 || size_of(table.type().dtype) == 8
               ? sum(or_zero(as_column(chosen), matrix), {1})
               : chosen_rows(chosen, matrix);
  }
  rows = regroup(rows, type.dims, type.extent);
  if (options.padding_id >= 0) {
    Dims dims = indices.type.dims;
    dims.resize(type.dims.size(), 1);
    const Tensor ids = reshape(op.scope().tensor(rows_first(indices)), dims);
    rows =
        or_zero(cast(1 - equals(ids, static_cast<double>(options.padding_id)), DType::kF32), rows);
  }
  return with_rows_on(value_of(rows), indices.rows_axis);
}

OpFamily indexing_ops() {
  constexpr std::string_view kGatherNote =
      "Indices that follow the batch gather only along axis 0 of a weight";
  return {"Indices",
          {{"gather", lower_gather, kGatherNote},
           {"index_select", lower_gather, kGatherNote},
           {"take_along_axis", lower_take_along},
           {"index_sample", lower_index_sample},
           {"one_hot_v2", lower_one_hot},
           {"sequence_mask", lower_sequence_mask, "Needs a maxlen"},
           {"top_k_v2", lower_top_k, "k up to 1,024; the first of equal values comes first"},
           {"arg_max", lower_arg_max},
           {"multinomial", lower_multinomial,
            "From one vector of weights. Samples come from the job's seed, so they are not "
            "Paddle's"}}};
}

}  // namespace lockstep::ops
