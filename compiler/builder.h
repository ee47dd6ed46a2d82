// Builds a Graph from primitives. Programs are written for the batch that all ranks hold together:
// a sum over rows covers every rank's live rows, and passes add the collectives that this needs.
// A wrong shape throws InputError, to which the caller adds the op that it was lowering.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/batch.h"
#include "core/lists.h"
#include "core/scalar_op.h"
#include "core/state_spec.h"
#include "core/tensor_type.h"

namespace lockstep {

class Graph;

// A handle to an immutable value of a Graph, which must outlive it.
struct Tensor {
  Graph* graph = nullptr;
  int id = -1;

  TensorType type() const;
  Dims dims() const { return type().dims; }
  // Negative axes count from the end, here and below.
  int64_t dim(int axis) const;
  int rank() const { return type().rank(); }
  explicit operator bool() const { return graph != nullptr; }
};

using Tensors = std::vector<Tensor>;

// Sources.
// f32[rows, width] of the schema's dense field.
Tensor dense_input(Graph& graph, int field);
// The number of live rows over all ranks, as a scalar.
Tensor global_rows(Graph& graph);
// The same for the elements of any extent that is not static.
Tensor global_count(Graph& graph, Extent extent);
// The number of steps committed before this one, as an i64 scalar.
Tensor step_counter(Graph& graph);
// The state's value at the start of the step. The same name gives the same tensor.
Tensor state(Graph& graph, const StateSpec& spec);
Tensor constant(Graph& graph, double value, const TensorType& type = {});

// f32[count]: 0, 1, 2 and so on.
Tensor iota(Graph& graph, int64_t count);
// Uniform in (0, 1), keyed by the job's seed, the salt, the step and the element's place.
Tensor random_uniform(Graph& graph, const TensorType& type, uint64_t salt);

// Elementwise, with NumPy's broadcasting. Results are f32, or f64 if an operand is f64 or i64.
Tensor map(ScalarOp op, const Tensors& operands);
// In i64, which is exact and wraps around.
Tensor integer_map(ScalarOp op, const Tensors& operands);
Tensor cast(Tensor x, DType dtype);
// `condition` != 0 ? a : b. The other side may be NaN.
Tensor select(Tensor condition, Tensor a, Tensor b);
inline Tensor or_zero(Tensor condition, Tensor x) {
  return select(condition, x, constant(*x.graph, 0));
}
inline Tensor logarithm(Tensor x) { return map(ScalarOp::kLog, {x}); }
inline Tensor square_root(Tensor x) { return map(ScalarOp::kSqrt, {x}); }
inline Tensor maximum(Tensor a, double b) {
  return map(ScalarOp::kMax, {a, constant(*a.graph, b)});
}
inline Tensor minimum(Tensor a, double b) {
  return map(ScalarOp::kMin, {a, constant(*a.graph, b)});
}
inline Tensor equals(Tensor a, Tensor b) { return map(ScalarOp::kEqual, {a, b}); }
inline Tensor equals(Tensor a, double b) { return equals(a, constant(*a.graph, b)); }
inline Tensor operator-(Tensor x) { return map(ScalarOp::kNeg, {x}); }
// A constant that is f64 if `beside` is f64 or i64.
Tensor scalar_beside(Tensor beside, double value);
#define LOCKSTEP_OPERATOR(symbol, op, first, second)                                               \
  inline Tensor operator symbol(Tensor a, Tensor b) { return map(ScalarOp::op, {first, second}); } \
  inline Tensor operator symbol(Tensor a, double b) { return a symbol scalar_beside(a, b); }       \
  inline Tensor operator symbol(double a, Tensor b) { return scalar_beside(b, a) symbol b; }
LOCKSTEP_OPERATOR(+, kAdd, a, b)
LOCKSTEP_OPERATOR(-, kSub, a, b)
LOCKSTEP_OPERATOR(*, kMul, a, b)
LOCKSTEP_OPERATOR(/, kDiv, a, b)
LOCKSTEP_OPERATOR(<, kLess, a, b)
LOCKSTEP_OPERATOR(>, kLess, b, a)
#undef LOCKSTEP_OPERATOR

// Layout. Axis 0 of a batched tensor stays axis 0, whole.
// One dim may be -1.
Tensor reshape(Tensor x, Dims dims);
// To a matrix with the same axis 0. A null tensor stays null.
inline Tensor flatten(Tensor x) { return x ? reshape(x, {x.dim(0), -1}) : x; }
Tensor slice(Tensor x, int axis, int64_t begin, int64_t end);
Tensor transpose(Tensor x, const std::vector<int>& permutation);
// To the dims of `like`, and batched if that is.
Tensor broadcast(Tensor x, const TensorType& like);
Tensor concat(const Tensors& pieces, int axis);

// Over axis 0 of a batched tensor, only kSum is allowed.
Tensor reduce(Reduction reduction, Tensor x, std::vector<int> axes, bool keep_dims = false);
std::vector<int> all_axes(Tensor x);
inline Tensor reduce_all(Reduction reduction, Tensor x) {
  return reduce(reduction, x, all_axes(x));
}
Tensor sum(Tensor x, const std::vector<int>& axes, bool keep_dims = false);
Tensor mean(Tensor x, const std::vector<int>& axes, bool keep_dims = false);
// Operands have rank 2, or rank 3 and are multiplied slice by slice.
Tensor matmul(Tensor a, Tensor b, bool transpose_a = false, bool transpose_b = false);

// One bag of ids in each row: column `position` of a sparse field, or the whole of a ragged one.
struct Bag {
  int field = 0;
  int position = 0;
  // Added to each id, in a table that stacks several.
  int64_t first_row = 0;
};
struct LookupOptions {
  // This id reads as zeros; -1 is none.
  int64_t padding_id = -1;
  // Whether the padding row gets a gradient all the same.
  bool trains_padding = false;

  bool operator==(const LookupOptions&) const = default;
};
// f32[rows, bags * width]: the sum of each bag's rows of `table`, a state. Lookups in one table are
// fused by a pass, so emit one for each slot if that is easier.
Tensor lookup(Tensor table, const std::vector<Bag>& bags, const LookupOptions& options = {});

// f32[rows, 1]: the number of ids in the bag.
Tensor bag_size(Graph& graph, const Bag& bag);
// f32[elements, width]: the row of `table` for each element of a list. For tokens, the bag's field
// is the sequence or one parallel to it, and `shift` takes the id that comes so much later. Drawn
// ids are of the bag's field.
Tensor lookup_each(Tensor table, const Bag& bag, Extent list, int shift = 0);

// Gradients.
Tensor stop_gradient(Tensor x);
// The value of `y`, but its gradient g reaches only `inputs`, as rule(g).
using GradientRule = std::function<Tensors(Tensor)>;
Tensor with_gradient(Tensor y, const Tensors& inputs, GradientRule rule);

// A table's gradient: for each lookup in it, the gradient of the lookup's result.
struct RowGradient {
  struct Term {
    Tensor lookup;
    Tensor gradient;
  };
  std::vector<Term> terms;
};
// A term may begin each row with shows and clicks, which are only added up. These leave them out.
Tensor derivatives_of(const RowGradient::Term& term);
void change_derivatives(RowGradient& gradient, const std::function<Tensor(Tensor)>& change);
// The same as a tensor of the table's size.
Tensor to_dense(const RowGradient& gradient);

// Effects. Writes of state happen only if the step commits, and at most once for each state.
void assign(Tensor state, Tensor value);
// Maps states, their gradient and scalars to the states' new values. It must be elementwise.
using UpdateRule =
    std::function<Tensors(const Tensors& states, Tensor gradient, const Tensors& scalars)>;
// Applies `rule` to the rows in the batch, with repeated ids summed. `states` have one shape.
// If `row_wise`, the last is [rows, 1], and one more scalar is the row's mean squared gradient.
void update_rows(const Tensors& states, const RowGradient& gradient, const Tensors& scalars,
                 const UpdateRule& rule, bool row_wise = false);
// Copied to the host after each step.
void output(const std::string& name, Tensor value);

}  // namespace lockstep
