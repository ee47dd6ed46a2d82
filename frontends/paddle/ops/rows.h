// Where the batch's rows are in a variable. A program may move them to any axis, or merge them with
// the next one. A Tensor always has them on axis 0, so these translate between the two views.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/nn/row_array.h"
#include "frontends/paddle/ops/value.h"

namespace lockstep::ops {

// The program's rows for each row of the batch. `type` is batched.
int64_t repeats_of(const Graph& graph, const TensorType& type);
// With `repeats` rows for each row of the batch on axis 0, in place of dims[0].
TensorType rows_type(Graph& graph, DType dtype, Dims dims, int64_t repeats);

// As the program's shape op gives it.
Dims shape_of(const Graph& graph, const Value& x);
// The axis of `x.type` that the program calls `axis`, which may count from the end.
int stored_axis(const Value& x, int64_t axis);
// The same elements, as if the program had the rows on axis 0.
Value rows_first(Value x);
// Such a value, of which the program has the rows on `axis`.
Value with_rows_on(Value x, int axis);

// Its axes are in the program's order. That of the rows counts those of one row of the batch.
RowArray array_of(Tensor stored, int rows_axis = 0);
Value value_of(const RowArray& x, int rows_axis);

// Programs write constants for a full batch, as in full([batch_size, 1], 0.5). If `x` is such a
// constant of `rows` equal rows, this gives one of them, and otherwise `x`.
Tensor one_of_equal_rows(Tensor x, int64_t rows);

// Throws InputError unless `x` is an array that has all its elements.
void require_whole(const Value& x);

}  // namespace lockstep::ops
