// Optimizer formulas, shared by presets and imported programs, for dense tensors and table rows.
#pragma once

#include "compiler/builder.h"

namespace lockstep {

// States: weights. Scalars: learning rate.
UpdateRule sgd_rule();
// States: weights, sum of squares. Scalars: learning rate.
UpdateRule adagrad_rule(double epsilon);
// States: weights, first and second moment. Scalars: learning rate, 1 - beta1^t, 1 - beta2^t.
UpdateRule adam_rule(double beta1, double beta2, double epsilon);

}  // namespace lockstep
