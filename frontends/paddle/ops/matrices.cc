// Matmuls.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "frontends/paddle/ops/einsum.h"
#include "frontends/paddle/ops/layout.h"

namespace lockstep::ops {
namespace {

// By loops, since a matmul would round integers to FP32 or less.
Tensor multiply_integers(const Op& op, Tensor x, Tensor y, bool transpose_x, bool transpose_y) {
  if (x.rank() < 2 || y.rank() < 2 || (y.rank() == 2 && y.type().batched()) ||
      x.dim(transpose_x ? -2 : -1) != y.dim(transpose_y ? -1 : -2)) {
    throw InputError("cannot multiply the integers {} and {}; cast them to floats",
                     to_string(x.type()), to_string(y.type()));
  }
  // Puts the summed axis last, and an axis of size 1 at `place` from the end.
  const auto spread = [](Tensor matrix, bool turns, int place) {
    std::vector<int> order = all_axes(matrix);
    if (turns) std::swap(order.end()[-1], order.end()[-2]);
    matrix = transpose(matrix, order);
    Dims dims = matrix.dims();
    dims.insert(dims.end() - place, 1);
    return reshape(matrix, dims);
  };
  const Tensor terms = spread(x, transpose_x, 1) * spread(y, !transpose_y, 2);
  op.partial(sum(map(ScalarOp::kAbs, {terms}), {-1}));
  return sum(terms, {-1});
}

// A batch of vectors times a shared matrix is one large matmul, not many small ones.
Tensor multiply_matrices(const Op& op, Tensor x, Tensor y, bool transpose_x, bool transpose_y) {
  if (is_integer(op.result_type())) return multiply_integers(op, x, y, transpose_x, transpose_y);
  if (x.rank() == 3 && y.rank() == 2 && x.dim(transpose_x ? 2 : 1) == 1) {
    const Tensor rows = matmul(flatten(x), y, false, transpose_y);
    return reshape(rows, {x.dim(0), 1, -1});
  }
  if (x.rank() == 2 && y.rank() == 3 && y.dim(transpose_y ? 1 : 2) == 1) {
    const Tensor columns = matmul(flatten(y), x, false, !transpose_x);
    return reshape(columns, {y.dim(0), -1, 1});
  }
  return matmul(x, y, transpose_x, transpose_y);
}

// NumPy's rule: a vector gains an axis for the matmul, and loses it afterwards.
Tensor multiply(const Op& op, Tensor x, Tensor y, bool transpose_x, bool transpose_y) {
  const bool x_is_vector = x.rank() == 1;
  const bool y_is_vector = y.rank() == 1;
  const Tensor product = multiply_matrices(
      op, x_is_vector ? reshape(x, {1, -1}) : x, y_is_vector ? reshape(y, {-1, 1}) : y,
      transpose_x && !x_is_vector, transpose_y && !y_is_vector);
  Dims dims = product.dims();
  if (x_is_vector) dims.erase(dims.end() - 2);
  if (y_is_vector) dims.pop_back();
  return reshape(product, dims);
}

// For operands of any rank, with the rows on any axis that the matmul keeps.
Value multiply_arrays(const Op& op, Value x, Value y, bool transpose_x, bool transpose_y) {
  const bool x_is_vector = x.type.rank() == 1;
  const bool y_is_vector = y.type.rank() == 1;
  if (x_is_vector) x = unsqueezed(op, x, 0);
  if (y_is_vector) y = unsqueezed(op, y, 1);
  const int rank = std::max(x.type.rank(), y.type.rank());
  // With the axis of the result that has its rows, or -1.
  const auto operand = [&](Value own, const Value& other, bool turns, int summed) {
    if (other.type.batched() && own.type.rank() == other.type.rank() && rank > 2)
      own = for_rows_of(op, own, other);
    while (own.type.rank() < rank) own = unsqueezed(op, own, 0);
    int axis = own.type.batched() ? own.rows_axis : -1;
    if (turns && axis >= rank - 2) axis = 2 * rank - 3 - axis;
    if (axis == summed) throw InputError("it sums over the batch's rows, which needs two matrices");
    return std::pair(turns ? swapped(op.array(own), -1, -2) : op.array(own), axis);
  };
  const auto [a, a_rows] = operand(x, y, transpose_x && !x_is_vector, rank - 1);
  const auto [b, b_rows] = operand(y, x, transpose_y && !y_is_vector, rank - 2);
  const int rows = std::max(a_rows, b_rows);
  const bool fits = a.batched() && b.batched()
                        ? a_rows == b_rows && a.dim(rows) == b.dim(rows)
                        : rows < 0 || rows >= rank - 2 || (a.batched() ? b : a).dim(rows) == 1;
  if (!fits) {
    throw InputError(
        "cannot multiply {} by {} across their rows, whose number varies by step and rank",
        to_string(x.type), to_string(y.type));
  }
  Dims dropped;
  if (x_is_vector) dropped.push_back(-2);
  if (y_is_vector) dropped.push_back(-1);
  return squeezed(op, value_of(matmul(a, b), rows), dropped);
}

void set_product(Op& op, bool transpose_x, bool transpose_y, double alpha) {
  const Value x = op.value("X");
  const Value y = op.value("Y");
  const int plain_rank = op.scope().environment().has_micro_batches ? 3 : 2;
  const bool is_plain =
      is_integer(op.result_type()) || (std::max(x.type.rank(), y.type.rank()) <= plain_rank &&
                                       x.rows_axis == 0 && y.rows_axis == 0);
  const Value product =
      is_plain ? value_of(multiply(op, op.in("X"), op.in("Y"), transpose_x, transpose_y))
               : multiply_arrays(op, x, y, transpose_x, transpose_y);
  const Tensor stored = *product.as<Tensor>();
  op.set("Out", with_rows_on(value_of(alpha == 1 ? stored : stored * alpha), product.rows_axis));
}

void lower_matmul(Op& op) {
  set_product(op, op.flag("transpose_X"), op.flag("transpose_Y"),
              op.in_result_type(op.number("alpha", 1)));
}

void lower_matmul_v2(Op& op) { set_product(op, op.flag("trans_x"), op.flag("trans_y"), 1); }

// Each operand is a matrix whose rows are its first axes.
void lower_mul(Op& op) {
  const Tensor x = op.in("X");
  const Tensor y = op.in("Y");
  const int x_axes = normal_axis(op.integer("x_num_col_dims", 1), x.rank());
  const int y_axes = normal_axis(op.integer("y_num_col_dims", 1), y.rank());
  if (x_axes == 0 || y_axes == 0) throw InputError("num_col_dims must be positive");
  Dims leading = x.dims();
  leading.resize(x_axes);
  Dims trailing = y.dims();
  trailing.erase(trailing.begin(), trailing.begin() + y_axes);
  const Dims x_dims =
      x_axes == 1 ? Dims{x.dim(0), -1} : Dims{x.dim(0), element_count(leading) / x.dim(0), -1};
  const Tensor product = multiply_matrices(op, reshape(x, x_dims),
                                           reshape(y, {-1, element_count(trailing)}), false, false);
  leading.insert(leading.end(), trailing.begin(), trailing.end());
  op.set("Out", reshape(product, leading));
}

}  // namespace

OpFamily matrix_ops() {
  return {"Matmuls",
          {{"mul", lower_mul},
           {"matmul", lower_matmul},
           {"matmul_v2", lower_matmul_v2},
           {"bmm", lower_matmul_v2},
           {"einsum", lower_einsum, "No diagonals"}}};
}

}  // namespace lockstep::ops
