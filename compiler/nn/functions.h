// Activations, norms and losses, shared by all front ends.
#pragma once

#include "compiler/builder.h"

namespace lockstep {

Tensor silu(Tensor x);
Tensor gelu(Tensor x);
// Scales each vector along the last axis to length 1. Zeros stay zeros.
Tensor l2_normalize(Tensor x);

// Autodiff follows its formula back through the division and the exponential.
Tensor softmax(Tensor x, int axis);
// The same values, with the gradient y * (g - sum(g * y)), which rounds differently.
Tensor softmax_with_closed_gradient(Tensor x, int axis);
Tensor negative_log_softmax(Tensor x, int axis);

// What batch normalization needs. The mean and the variance are vectors.
struct Moments {
  Tensor mean;
  Tensor centered;
  Tensor variance;
};

// A vector with one element for each index of `x` along `axis`, in a shape that broadcasts to `x`.
Tensor along_axis(Tensor vector, Tensor x, int axis);
// Over all axes but `channel`, and so over the rows of all ranks.
Moments batch_moments(Tensor x, int channel);
Tensor standardize(Tensor centered, Tensor variance, double epsilon);
// Without the scale and the bias.
Tensor layer_norm(Tensor x, const std::vector<int>& axes, double epsilon);

// The same values over the last axis, with a gradient in closed form that stores fewer values.
Tensor layer_norm_with_closed_gradient(Tensor x, double epsilon);

// These give each element's loss.
Tensor squared_error(Tensor prediction, Tensor label);
Tensor sigmoid_cross_entropy(Tensor logit, Tensor label);
// Of probabilities. The first adds `epsilon` inside each logarithm. The second bounds the
// logarithms and the gradient, as Paddle and PyTorch do.
Tensor log_loss(Tensor p, Tensor label, double epsilon);
Tensor binary_cross_entropy(Tensor p, Tensor label);

// An f32 scalar: how many elements are infinite or NaN.
Tensor count_non_finite(Tensor x);

}  // namespace lockstep
