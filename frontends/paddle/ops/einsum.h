#pragma once

#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {

void lower_einsum(Op& op);

}  // namespace lockstep::ops
