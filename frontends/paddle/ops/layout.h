// Moves of elements that several ops are made of. Axes are the program's, and may count from the
// end. Ids and known integers stay symbolic where they can.
#pragma once

#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {

// `shape` is as shape_of() gives it, and may have one -1.
Value reshaped(const Op& op, const Value& x, Dims shape);
// Drops those of `axes` whose size is 1, but never that of the rows.
Value squeezed(const Op& op, const Value& x, const Dims& axes);
Value unsqueezed(const Op& op, const Value& x, int64_t axis);
Value joined(const Op& op, const std::vector<Value>& pieces, int64_t axis);
// The elements at `count` places of an axis, each `step` after the one before.
Value sliced(const Op& op, const Value& x, int64_t axis, int64_t first, int64_t count,
             int64_t step = 1);
// The elements at these places of an axis.
Value picked(const Op& op, const Value& x, int64_t axis, const Dims& places);
// A constant that the program wrote for a full batch, with the rows of `model`. Any other value
// stays as it is.
Value for_rows_of(const Op& op, const Value& x, const Value& model);
// The size of an axis, which must not be that of the rows.
int64_t fixed_size(const Value& x, int64_t axis);

// Rows [begin, end) of a full batch.
Value some_rows(const Op& op, const Value& x, int64_t begin, int64_t end);

}  // namespace lockstep::ops
