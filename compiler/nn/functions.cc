#include "compiler/nn/functions.h"

#include <numbers>

namespace lockstep {
namespace {

// Softmax is the same after this shift, and its exponentials cannot overflow.
Tensor below_maximum(Tensor x, int axis) {
  return x - stop_gradient(reduce(Reduction::kMax, x, {axis}, true));
}

}  // namespace

Tensor silu(Tensor x) { return x * map(ScalarOp::kSigmoid, {x}); }

Tensor gelu(Tensor x) {
  return 0.5 * x * (1 + map(ScalarOp::kErf, {x * (std::numbers::sqrt2 / 2)}));
}

Tensor l2_normalize(Tensor x) {
  constexpr double kLeastSquare = 1e-12;
  const Tensor scale = 1 / square_root(maximum(sum(x * x, {-1}, true), kLeastSquare));
  const Tensor y = x * scale;
  // A vector of zeros has no direction to turn.
  const Tensor slope = or_zero(sum(x * x, {-1}, true) > kLeastSquare, scale);
  return with_gradient(y, {x},
                       [=](Tensor g) { return Tensors{slope * (g - y * sum(g * y, {-1}, true))}; });
}

Tensor softmax(Tensor x, int axis) {
  const Tensor powers = map(ScalarOp::kExp, {below_maximum(x, axis)});
  return powers / sum(powers, {axis}, true);
}

Tensor softmax_with_closed_gradient(Tensor x, int axis) {
  const Tensor y = softmax(x, axis);
  return with_gradient(y, {x},
                       [=](Tensor g) { return Tensors{y * (g - sum(g * y, {axis}, true))}; });
}

Tensor negative_log_softmax(Tensor x, int axis) {
  const Tensor shifted = below_maximum(x, axis);
  return logarithm(sum(map(ScalarOp::kExp, {shifted}), {axis}, true)) - shifted;
}

Tensor along_axis(Tensor vector, Tensor x, int axis) {
  Dims dims(x.rank(), 1);
  dims[axis] = x.dim(axis);
  return reshape(vector, dims);
}

Moments batch_moments(Tensor x, int channel) {
  std::vector<int> others = all_axes(x);
  std::erase(others, channel);
  const Tensor center = mean(x, others);
  const Tensor centered = x - along_axis(center, x, channel);
  return {center, centered, mean(centered * centered, others)};
}

Tensor standardize(Tensor centered, Tensor variance, double epsilon) {
  return centered * (1 / square_root(variance + epsilon));
}

Tensor layer_norm(Tensor x, const std::vector<int>& axes, double epsilon) {
  const Tensor centered = x - mean(x, axes, true);
  return standardize(centered, mean(centered * centered, axes, true), epsilon);
}

Tensor layer_norm_with_closed_gradient(Tensor x, double epsilon) {
  const Tensor centered = x - mean(x, {-1}, true);
  const Tensor scale = 1 / square_root(mean(centered * centered, {-1}, true) + epsilon);
  const Tensor y = centered * scale;
  return with_gradient(y, {x}, [=](Tensor g) {
    return Tensors{scale * (g - mean(g, {-1}, true) - y * mean(g * y, {-1}, true))};
  });
}

Tensor squared_error(Tensor prediction, Tensor label) {
  return (prediction - label) * (prediction - label);
}

Tensor sigmoid_cross_entropy(Tensor logit, Tensor label) {
  return map(ScalarOp::kSoftplus, {logit}) - label * logit;
}

Tensor log_loss(Tensor p, Tensor label, double epsilon) {
  return -(label * logarithm(p + epsilon)) - (1 - label) * logarithm(1 - p + epsilon);
}

Tensor binary_cross_entropy(Tensor p, Tensor label) {
  constexpr double kLowestLog = -100;
  constexpr double kLowestDenominator = 1e-12;
  const Tensor loss = (label - 1) * maximum(logarithm(1 - p), kLowestLog) -
                      label * maximum(logarithm(p), kLowestLog);
  return with_gradient(loss, {p}, [=](Tensor g) {
    return Tensors{g * (p - label) / maximum((1 - p) * p, kLowestDenominator)};
  });
}

Tensor count_non_finite(Tensor x) {
  return cast(reduce_all(Reduction::kSum, 1 - map(ScalarOp::kIsFinite, {x})), DType::kF32);
}

}  // namespace lockstep
