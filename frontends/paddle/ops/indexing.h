#pragma once

#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {

// table[indices], for a table that does not follow the batch. It is a lookup if the scope can make
// one, and otherwise the table's gradient is dense.
Value rows_at(const Op& op, Tensor table, const Value& indices, const LookupOptions& options);

}  // namespace lockstep::ops
