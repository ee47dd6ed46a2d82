// Losses of one row. Labels get no gradient.
#include <limits>

#include "base/error.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

constexpr double kIgnoredLabel = -100;

// The label in the shape of `like`, with which it must have as many elements.
Tensor label_like(const Op& op, std::string_view parameter, const Dims& like) {
  const Tensor label = reshape(op.in(parameter), like);
  return stop_gradient(is_integer(op.input_type(parameter)) ? cast(label, DType::kF32) : label);
}

void lower_log_loss(Op& op) {
  const Tensor p = op.in("Predicted");
  const Tensor y = label_like(op, "Labels", p.dims());
  op.set("Loss", log_loss(p, y, op.number("epsilon", 1e-4)));
}

void lower_bce_loss(Op& op) {
  const Tensor p = op.in("X");
  op.set("Out", binary_cross_entropy(p, label_like(op, "Label", p.dims())));
}

void lower_sigmoid_cross_entropy(Op& op) {
  op.refuse_inputs({"pos_weight"});
  if (op.flag("normalize")) throw InputError("normalize is not supported");
  const Tensor x = op.in("X");
  const Tensor y = label_like(op, "Label", x.dims());
  const Tensor counted = 1 - equals(y, op.number("ignore_index", kIgnoredLabel));
  op.set("Out", or_zero(counted, sigmoid_cross_entropy(x, y)));
}

// The element of `x` that the label names along `axis`, passed through `finish`. A label that is
// no class gives NaN, which stops the run.
Tensor pick_class(const Op& op, Tensor x, int axis, Tensor (*finish)(Tensor)) {
  if (x.dim(axis) > int64_t{1} << kFloatBits) {
    throw InputError("it has over 2^{} classes, which is the limit", kFloatBits);
  }
  Dims label_dims = x.dims();
  label_dims[axis] = 1;
  const Tensor label = label_like(op, "Label", label_dims);
  const Tensor chosen = equals(along_axis(iota(op.graph(), x.dim(axis)), x, axis), label);
  const Tensor is_class = (label > -1) * (label < static_cast<double>(x.dim(axis)));
  const Tensor picked =
      select(is_class, sum(or_zero(chosen, x), {axis}, true), constant(op.graph(), 1));
  const Tensor loss = select(is_class, finish(picked),
                             constant(op.graph(), std::numeric_limits<double>::quiet_NaN()));
  return or_zero(1 - equals(label, op.number("ignore_index", kIgnoredLabel)), loss);
}

Tensor cross_entropy_of_probabilities(const Op& op, Tensor p, int axis) {
  if (!op.flag("soft_label")) {
    return pick_class(op, p, axis, [](Tensor picked) { return -logarithm(picked); });
  }
  return -sum(label_like(op, "Label", p.dims()) * logarithm(p), {axis}, true);
}

void lower_cross_entropy(Op& op) {
  const Tensor p = op.in("X");
  op.set("Y", cross_entropy_of_probabilities(op, p, normal_axis(-1, p.rank())));
}

// Paddle's CPU build raises a logit to 64 below the largest. That changes the loss, but its
// gradient only by exp(-64).
Tensor clamped(Tensor surprise, int axis) {
  constexpr double kWidestGap = 64;
  const Tensor limit = reduce(Reduction::kMin, surprise, {axis}, true) + kWidestGap;
  return with_gradient(map(ScalarOp::kMin, {surprise, limit}), {surprise},
                       [](Tensor g) { return Tensors{g}; });
}

void lower_softmax_cross_entropy(Op& op) {
  const Tensor x = op.in("Logits");
  const int axis = normal_axis(op.integer("axis", -1), x.rank());
  if (!op.flag("use_softmax", true)) {
    op.set("Softmax", x);
    op.set("Loss", cross_entropy_of_probabilities(op, x, axis));
    return;
  }
  const Tensor surprise = clamped(negative_log_softmax(x, axis), axis);
  const Tensor p = stop_gradient(softmax(x, axis));
  op.set("Softmax", p);
  if (!op.flag("soft_label")) {
    op.set("Loss", pick_class(op, surprise, axis, [](Tensor picked) { return picked; }));
    return;
  }
  // Paddle's gradient takes the labels to sum to 1, whether they do or not.
  const Tensor y = label_like(op, "Label", x.dims());
  op.set("Loss", with_gradient(sum(y * surprise, {axis}, true), {x},
                               [=](Tensor g) { return Tensors{g * (p - y)}; }));
}

}  // namespace

OpFamily loss_ops() {
  constexpr std::string_view kClassNote = "A label that is no class makes the loss NaN";
  return {"Losses",
          {{.type = "log_loss", .lower = lower_log_loss, .is_elementwise = true},
           {.type = "bce_loss", .lower = lower_bce_loss, .is_elementwise = true},
           {"sigmoid_cross_entropy_with_logits", lower_sigmoid_cross_entropy,
            "No normalize or pos_weight", /*is_elementwise=*/true},
           {"softmax_with_cross_entropy", lower_softmax_cross_entropy, kClassNote},
           {"cross_entropy", lower_cross_entropy, kClassNote},
           {"cross_entropy2", lower_cross_entropy, kClassNote}}};
}

}  // namespace lockstep::ops
