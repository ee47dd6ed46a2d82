// Sums, means and extremes.

#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

std::vector<int> reduced_axes(const Op& op, Tensor x) {
  if (op.flag("reduce_all") || op.integers("dim").empty() || x.rank() == 0) return all_axes(x);
  return map_each(op.integers("dim"), [&](int64_t axis) { return normal_axis(axis, x.rank()); });
}

// In whatever order integers are added, no partial sum is larger than that of their sizes.
void bound_partial_sums(const Op& op, Tensor x, const std::vector<int>& axes) {
  if (is_integer(op.result_type())) op.partial(sum(map(ScalarOp::kAbs, {x}), axes));
}

void set_sum(Op& op, Tensor x, const std::vector<int>& axes) {
  bound_partial_sums(op, x, axes);
  const Tensor total = sum(x, axes, op.flag("keep_dim"));
  const bool over_rows = x.type().batched() && !total.type().batched();
  op.set("Out", over_rows && op.row_sum_scale() != 1 ? total * op.row_sum_scale() : total);
}

void lower_reduce_sum(Op& op) {
  const Tensor x = op.in("X");
  const bool drops_fractions = is_integer(op.result_type()) && !is_integer(op.input_type("X"));
  set_sum(op, drops_fractions ? truncated(x) : x, reduced_axes(op, x));
}

void lower_reduce_mean(Op& op) {
  const Tensor x = op.in("X");
  bound_partial_sums(op, x, reduced_axes(op, x));
  set_result(op, mean(x, reduced_axes(op, x), op.flag("keep_dim")));
}

template <Reduction Kind>
void lower_extreme(Op& op) {
  const Tensor x = op.moved("X");
  op.set("Out", reduce(Kind, x, reduced_axes(op, x), op.flag("keep_dim")));
}

void lower_squared_l2_norm(Op& op) {
  const Tensor x = op.in("X");
  set_sum(op, x * x, all_axes(x));
}

void lower_l1_norm(Op& op) {
  const Tensor x = op.in("X");
  set_sum(op, map(ScalarOp::kAbs, {x}), all_axes(x));
}

void lower_clip_by_norm(Op& op) {
  const Tensor x = op.in("X");
  const Tensor norm = square_root(sum(x * x, all_axes(x)));
  const double limit = op.number("max_norm", 1);
  op.set("Out", scaled(op.value("X"), limit / maximum(norm, limit), op.scope()));
}

void lower_reduce_any(Op& op) {
  const Tensor x = op.in("X");
  op.set("Out", sum(x, reduced_axes(op, x), op.flag("keep_dim")) > 0);
}

}  // namespace

OpFamily reduction_ops() {
  return {"Reductions",
          {{"reduce_sum", lower_reduce_sum},
           {"reduce_mean", lower_reduce_mean},
           {"mean", lower_reduce_mean},
           {"reduce_max", lower_extreme<Reduction::kMax>, "Not over the batch's rows"},
           {"reduce_min", lower_extreme<Reduction::kMin>, "Not over the batch's rows"},
           {"reduce_any", lower_reduce_any},
           {"squared_l2_norm", lower_squared_l2_norm},
           {"l1_norm", lower_l1_norm},
           {"clip_by_norm", lower_clip_by_norm}}};
}

}  // namespace lockstep::ops
