#include "compiler/ops/optimizers.h"

namespace lockstep {
namespace {

using Tensors = std::vector<Tensor>;

Tensor square_root(Tensor x) { return map(ScalarOp::kSqrt, {x}); }

}  // namespace

UpdateRule sgd_rule() {
  return [](const Tensors& states, Tensor gradient, const Tensors& scalars) -> Tensors {
    return {states[0] - scalars[0] * gradient};
  };
}

UpdateRule adagrad_rule(double epsilon) {
  return [=](const Tensors& states, Tensor gradient, const Tensors& scalars) -> Tensors {
    const Tensor squares = states[1] + gradient * gradient;
    return {states[0] - scalars[0] * gradient / (square_root(squares) + epsilon), squares};
  };
}

UpdateRule adam_rule(double beta1, double beta2, double epsilon) {
  return [=](const Tensors& states, Tensor gradient, const Tensors& scalars) -> Tensors {
    const Tensor first = beta1 * states[1] + (1 - beta1) * gradient;
    const Tensor second = beta2 * states[2] + (1 - beta2) * gradient * gradient;
    // Both bias corrections move into scalars, which leaves one root and one division an element.
    const Tensor root = square_root(scalars[2]);
    const Tensor rate = scalars[0] * root / scalars[1];
    return {states[0] - rate * first / (square_root(second) + epsilon * root), first, second};
  };
}

}  // namespace lockstep
