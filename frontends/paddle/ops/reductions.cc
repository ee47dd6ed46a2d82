// Sums, means and extremes.

#include <algorithm>

#include "base/error.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

// A reduction of the input X.
struct Reducing {
  // The elements of a part of the batch can only be added up.
  explicit Reducing(const Op& op, bool adds = false) : x(op.value("X")) {
    const bool reduces_all =
        op.flag("reduce_all") || op.integers("dim").empty() || x.type.rank() == 0;
    for (int axis = 0; reduces_all && axis < x.type.rank(); ++axis) axes.push_back(axis);
    for (const int64_t axis : reduces_all ? Dims() : op.integers("dim"))
      axes.push_back(stored_axis(x, axis));
    keeps_dims = op.flag("keep_dim");
    if (adds && x.selection && reduces_all && !keeps_dims) {
      selection = x.selection;
      x = value_of(selection->of(*x.as<Tensor>()));
    }
    rows_axis = x.rows_axis;
    const auto is_dropped = [&](int axis) { return std::ranges::count(axes, axis) > 0; };
    for (int axis = 1; !keeps_dims && axis <= x.rows_axis; ++axis)
      rows_axis -= is_dropped(axis) ? 1 : 0;
    if (keeps_dims && rows_axis > 0 && is_dropped(0))
      throw InputError("to keep the axis of the batch's rows, transpose them to axis 0");
    x = rows_first(x);
  }

  void set(Op& op, Tensor result) const {
    op.set("Out", with_rows_on(value_of(result), rows_axis));
  }

  Value x;
  std::vector<int> axes;
  bool keeps_dims = false;
  std::optional<Selection> selection;
  // Of the result.
  int rows_axis = 0;
};

// In whatever order integers are added, no partial sum is larger than that of their sizes.
void bound_partial_sums(const Op& op, Tensor x, const std::vector<int>& axes) {
  if (is_integer(op.result_type())) op.partial(sum(map(ScalarOp::kAbs, {x}), axes));
}

void set_sum(Op& op, Tensor x, const Reducing& over) {
  bound_partial_sums(op, x, over.axes);
  const Tensor total = sum(x, over.axes, over.keeps_dims);
  const bool over_rows = x.type().batched() && !total.type().batched();
  over.set(op, over_rows && op.row_sum_scale() != 1 ? total * op.row_sum_scale() : total);
}

void lower_reduce_sum(Op& op) {
  const Reducing over(op, true);
  const Tensor x = op.operand(over.x);
  const bool drops_fractions = is_integer(op.result_type()) && !is_integer(op.input_type("X"));
  set_sum(op, drops_fractions ? truncated(x) : x, over);
}

void lower_reduce_mean(Op& op) {
  const Reducing over(op, true);
  const Tensor x = op.operand(over.x);
  bound_partial_sums(op, x, over.axes);
  Tensor result;
  if (over.selection) {
    const Tensor count = sum(over.selection->of(constant(op.graph(), 1, x.type())), over.axes);
    result = sum(x, over.axes) / maximum(count, 1);
  } else {
    result = mean(x, over.axes, over.keeps_dims);
  }
  over.set(op, is_integer(op.result_type()) ? truncated(result) : result);
}

template <Reduction Kind>
void lower_extreme(Op& op) {
  const Reducing over(op);
  over.set(op, reduce(Kind, op.moved(over.x), over.axes, over.keeps_dims));
}

// Equal elements share the gradient, where those of reduce_max each get all of it.
template <Reduction Kind>
void lower_shared_extreme(Op& op) {
  const Reducing over(op);
  const Tensor x = op.moved(over.x);
  const Tensor y = reduce(Kind, x, over.axes, true);
  const Tensor shared = with_gradient(y, {x}, [x, y, axes = over.axes](Tensor g) {
    return Tensors{equals(x, y) * (g / sum(equals(x, y), axes, true))};
  });
  over.set(op, sum(shared, over.axes, over.keeps_dims));
}

void lower_reduce_prod(Op& op) {
  const Reducing over(op);
  over.set(op, reduce(Reduction::kProduct, op.operand(over.x), over.axes, over.keeps_dims));
}

void lower_squared_l2_norm(Op& op) {
  const Reducing over(op);
  const Tensor x = op.operand(over.x);
  set_sum(op, x * x, over);
}

void lower_l1_norm(Op& op) {
  const Reducing over(op);
  set_sum(op, map(ScalarOp::kAbs, {op.operand(over.x)}), over);
}

void lower_p_norm(Op& op) {
  const double order = op.number("porder", 2);
  if (order != 1 && order != 2) throw InputError("porder is {}, but must be 1 or 2", order);
  const Tensor x = op.in("X");
  const std::vector<int> axes = op.flag("asvector")
                                    ? all_axes(x)
                                    : std::vector{normal_axis(op.integer("axis", -1), x.rank())};
  const Tensor total = sum(order == 1 ? map(ScalarOp::kAbs, {x}) : x * x, axes, op.flag("keepdim"));
  if (order == 1) return op.set("Out", total);
  const Tensor norm = square_root(total);
  // A vector of zeros gets no gradient.
  op.set("Out", with_gradient(norm, {total},
                              [=](Tensor g) { return Tensors{or_zero(norm, g * 0.5 / norm)}; }));
}

void lower_clip_by_norm(Op& op) {
  const Tensor x = op.in("X");
  const Tensor norm = square_root(sum(x * x, all_axes(x)));
  const double limit = op.number("max_norm", 1);
  op.set("Out", scaled(op.value("X"), limit / maximum(norm, limit), op.scope()));
}

void lower_reduce_any(Op& op) {
  const Reducing over(op);
  over.set(op, sum(op.operand(over.x), over.axes, over.keeps_dims) > 0);
}

}  // namespace

OpFamily reduction_ops() {
  return {"Reductions",
          {{"reduce_sum", lower_reduce_sum},
           {"reduce_mean", lower_reduce_mean},
           {"mean", lower_reduce_mean},
           {"reduce_max", lower_extreme<Reduction::kMax>, "Not over the batch's rows"},
           {"reduce_min", lower_extreme<Reduction::kMin>, "Not over the batch's rows"},
           {"reduce_amax", lower_shared_extreme<Reduction::kMax>, "Not over the batch's rows"},
           {"reduce_amin", lower_shared_extreme<Reduction::kMin>, "Not over the batch's rows"},
           {"reduce_prod", lower_reduce_prod, "Not over the batch's rows"},
           {"reduce_any", lower_reduce_any},
           {"squared_l2_norm", lower_squared_l2_norm},
           {"l1_norm", lower_l1_norm},
           {"p_norm", lower_p_norm, "Of order 1 or 2"},
           {"clip_by_norm", lower_clip_by_norm}}};
}

}  // namespace lockstep::ops
