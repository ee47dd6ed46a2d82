// The layers of imported models, made of the primitives that all models use.
#pragma once

#include "compiler/nn/row_array.h"
#include "core/primitives.h"

namespace lockstep {

// One value, which broadcasts to any shape.
RowArray number(Graph& graph, double value, DType dtype = DType::kF32);
// `before` and `after` may be negative, and then cut.
RowArray padded(const RowArray& x, int axis, int64_t before, int64_t after, double value = 0);
// The elements at these places of an axis.
RowArray take(const RowArray& x, int axis, const std::vector<int64_t>& places);
// Along that axis, each element of `places` picks one of `x`. The other axes broadcast. A place
// that `x` lacks gives 0.
RowArray take_along(const RowArray& x, int axis, const RowArray& places);

// How a window slides along one axis.
struct SlidingWindow {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  // Padding.
  int64_t before = 0;
  int64_t after = 0;
};

// `x` is [..., channels, SPACE...], with a window for each axis of space. `weights` are [outputs,
// channels / groups, WINDOW...].
RowArray convolution(const RowArray& x, const RowArray& weights,
                     const std::vector<SlidingWindow>& windows, int64_t groups);
// The sum, or the first of the largest values, in each window over the last axes.
RowArray pooled(Reduction reduction, const RowArray& x, const std::vector<SlidingWindow>& windows);

// Queries, keys and values are [..., length, width], and their leading axes are the heads.
RowArray attention(const RowArray& queries, const RowArray& keys, const RowArray& values,
                   AttentionRule rule);
// [..., 1]: the log of the sum of the exponentials of `own`, [..., 1], and of each query's dot
// products with the keys of all the rank's rows, plus their bias. Queries are [..., width], keys
// [count, width] and the bias [count, 1]. The bias gets no gradient.
RowArray log_sum_over_batch(const RowArray& queries, const RowArray& keys, const RowArray& bias,
                            const RowArray& own);
// Each row gets the values of the one that is `shift` later among the rank's, going round.
RowArray rolled(const RowArray& x, int shift);

}  // namespace lockstep
