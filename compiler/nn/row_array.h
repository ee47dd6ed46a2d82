// Arrays as NumPy has them, written for one row of the batch. Imported models are built from these.
//
// A Tensor's axis 0 must be the rows, and its matmuls take matrices. A RowArray has any axes. It
// puts its transpositions off, and folds its leading axes into axis 0 where that makes a matmul
// large or a loop long. A wrong shape throws InputError.
#pragma once

#include <functional>
#include <vector>

#include "compiler/builder.h"

namespace lockstep {

class RowArray {
 public:
  RowArray() = default;
  // `tensor` has the elements in order: for each row if it is batched, and else once for all.
  RowArray(Tensor tensor, Dims dims);
  // Without the axis of rows, if it has one.
  explicit RowArray(Tensor tensor);

  Graph& graph() const { return *tensor_.graph; }
  const Dims& dims() const { return dims_; }
  int rank() const { return static_cast<int>(dims_.size()); }
  int64_t dim(int axis) const { return dims_[checked(axis)]; }
  DType dtype() const { return tensor_.type().dtype; }
  bool batched() const { return tensor_.type().batched(); }
  explicit operator bool() const { return static_cast<bool>(tensor_); }
  // Negative axes count from the end, here and below.
  int checked(int axis) const;

  // Its dims, after the rows if it is batched.
  Tensor tensor() const;
  // Its first `lead` axes are folded into axis 0, beside the rows. They are 1 unless it is batched.
  Tensor folded(int lead) const;
  // How many leading axes, up to `most`, are best folded: those that are so already.
  int lead(int most) const;
  // The axes as they lie in memory, the outermost first.
  const std::vector<int>& order() const { return order_; }
  bool is_in_order() const;

  RowArray transposed(const std::vector<int>& permutation) const;
  RowArray reshaped(const Dims& dims) const;

 private:
  RowArray in_order() const;

  Tensor tensor_;
  Dims dims_;
  std::vector<int> order_;
};

using RowArrays = std::vector<RowArray>;

// With one more axis, of size 1.
RowArray with_axis(const RowArray& x, int place);
RowArray swapped(const RowArray& x, int first, int second);
RowArray slice(const RowArray& x, int axis, int64_t begin, int64_t end, int64_t step = 1);
RowArray concat(const RowArrays& pieces, int axis);
// Repeats axes of size 1, and adds any leading ones.
RowArray expand(const RowArray& x, const Dims& dims);
// The same for every row.
RowArray for_each_row(const RowArray& x);

// `function` gets tensors that broadcast together, and must be elementwise.
RowArray elementwise(const RowArrays& operands,
                     const std::function<Tensor(const Tensors&)>& function);
RowArray map(ScalarOp op, const RowArrays& operands);
RowArray cast(const RowArray& x, DType dtype);

// `function` gets a tensor and its axes that stand for `axes`. It must keep all other axes.
RowArray along(const RowArray& x, const std::vector<int>& axes,
               const std::function<Tensor(Tensor, const std::vector<int>&)>& function);
// The axes stay, with size 1.
RowArray reduce(Reduction reduction, const RowArray& x, const std::vector<int>& axes);
// Over the live rows of all ranks.
RowArray sum_over_rows(const RowArray& x);

// Of the last two axes. The others broadcast.
RowArray matmul(const RowArray& a, const RowArray& b);

}  // namespace lockstep
