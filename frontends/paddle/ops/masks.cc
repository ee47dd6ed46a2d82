// Triangles of matrices, and ops that select a part of the batch.
#include <cstddef>
#include <optional>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/sequences.h"
#include "frontends/paddle/ops/layout.h"

namespace lockstep::ops {
namespace {

// Bounds the search, which would otherwise double with each op that has two inputs.
constexpr int kMaxDepth = 12;
// Data is taken to be above this. DLRM marks the elements that it drops with a lower constant.
constexpr double kLowestData = -1e30;

// The triangle that tril_triu keeps: where column - row is at most, or at least, `diagonal`.
struct Triangle {
  explicit Triangle(const SourceOp& op)
      : lower(op.flag("lower")), diagonal(op.integer("diagonal", 0)) {}
  bool lower;
  int64_t diagonal;
};

void lower_tril_triu(Op& op) {
  const Tensor x = op.moved("X");
  const Tensor offset =
      iota(op.graph(), x.dim(-1)) - reshape(iota(op.graph(), x.dim(-2)), {x.dim(-2), 1});
  const Triangle triangle(op);
  const auto diagonal = static_cast<double>(triangle.diagonal);
  op.set("Out", or_zero(triangle.lower ? offset < diagonal + 1 : offset > diagonal - 1, x));
}

// The elements of `name` whose column - row is `offset`, if they do not depend on the data.
// `reader` is the index of the op that reads it.
std::optional<double> known_element(Scope& scope, const std::string& name, int reader,
                                    int64_t offset, int depth = 0) {
  scope.spend(1);
  const SourceOp* op = scope.producer(name);
  if (op == nullptr || op->index >= reader || depth > kMaxDepth) return std::nullopt;
  const auto operand = [&](std::string_view parameter) {
    return known_element(scope, op->input(parameter), op->index, offset, depth + 1);
  };
  if (op->type.starts_with("fill_") && !op->inputs.contains("ValueTensor")) return fill_value(*op);
  if (op->type == "cast" && element_type_from(op->integer("out_dtype", -1)) == ElementType::kBool) {
    return operand("X");
  }
  if (op->type == "tril_triu") {
    const Triangle triangle(*op);
    const bool kept = triangle.lower ? offset <= triangle.diagonal : offset >= triangle.diagonal;
    return kept ? operand("X") : 0.0;
  }
  if (op->type == "scale" && op->number("bias", 0) == 0 && !op->inputs.contains("ScaleTensor")) {
    const std::optional<double> x = operand("X");
    return x ? std::optional<double>(static_cast<float>(*x * op->number("scale", 1))) : x;
  }
  if (op->type != "elementwise_add" && op->type != "greater_than") return std::nullopt;
  const std::optional<double> x = operand("X");
  const std::optional<double> y = operand("Y");
  if (op->type == "elementwise_add") {
    if (x && y) return *x + *y;
    // Data is lost in rounding beside so large a number.
    return y && *y < kLowestData ? y : std::nullopt;
  }
  if (x && y) return static_cast<float>(*x) > static_cast<float>(*y) ? 1 : 0;
  return y && *y < kLowestData ? std::optional<double>(1) : std::nullopt;
}

// Whether the mask keeps each diagonal of the rows' matrices, if it is a fixed triangle as in DLRM.
std::optional<std::vector<bool>> fixed_diagonals(const Op& op, Tensor x) {
  if (x.rank() != 3) return std::nullopt;
  op.scope().spend(x.dim(1) * x.dim(2));
  std::vector<bool> diagonals;
  for (int64_t offset = 1 - x.dim(1); offset < x.dim(2); ++offset) {
    const auto known = known_element(op.scope(), op.input("Mask"), op.index, offset);
    if (!known) return std::nullopt;
    diagonals.push_back(*known != 0);
  }
  return diagonals;
}

Tensor on_diagonals(const Op& op, Tensor x, const std::vector<bool>& diagonals) {
  const int64_t width = x.dim(2);
  const auto selected = [&](int64_t row, int64_t column) -> bool {
    return diagonals[column - row + x.dim(1) - 1];
  };
  const Tensor flat = flatten(x);
  Tensors runs;
  for (int64_t row = 0; row < x.dim(1); ++row) {
    op.scope().spend(1);
    for (int64_t column = 0; column < width; ++column) {
      const int64_t begin = column;
      while (column < width && selected(row, column)) ++column;
      if (column > begin) runs.push_back(slice(flat, 1, row * width + begin, row * width + column));
    }
  }
  return concat(runs, 1);
}

void lower_masked_select(Op& op) {
  const Tensor x = op.moved("X");
  const Value mask = x.type().batched() ? for_rows_of(op, op.value("Mask"), value_of(x)) : Value{};
  const auto is_like_x = [&](Dims dims) {
    if (!dims.empty()) dims[0] = x.dim(0);
    return dims == x.dims();
  };
  if (!x.type().batched() || !is_like_x(mask.type.dims)) {
    throw InputError("X must follow the batch, and Mask must have its shape");
  }
  if (const auto diagonals = fixed_diagonals(op, x)) {
    return op.set("Y", reshaped(op, value_of(on_diagonals(op, x, *diagonals)), {-1}));
  }
  Value result = value_of(x);
  result.selection = {broadcast(op.scope().tensor(mask), x.type())};
  op.set("Y", result);
}

}  // namespace

Value some_rows(const Op& op, const Value& x, int64_t begin, int64_t end) {
  Graph& graph = op.graph();
  const int64_t full = op.scope().environment().lane_rows;
  if (graph.row_capacity() != full) {
    throw InputError(
        "it takes rows {} to {} of a batch of {}, but a rank would have {} rows at a time; give "
        "each rank one lane of that size, and no micro-batches",
        begin, end - 1, full, graph.row_capacity());
  }
  const Tensor all = op.moved(x);
  if (begin > 0 && all.type().dtype != DType::kF32)
    throw InputError("only float32 values can move between rows; cast them first");
  const Tensor own_row =
      emit(graph, primitive::Index{IndexOf::kLaterRow}, {}, {DType::kU32, {full}, Extent::rows()});
  const Tensor place =
      emit(graph, primitive::Gather{}, {reshape(iota(graph, full), {full, 1}), own_row},
           {DType::kF32, {full, 1}, Extent::rows()});
  const Tensor mask = reshape(place, {full}) < static_cast<double>(end - begin);
  // A rank without rows has none to refuse.
  const Tensor is_short =
      vote_of(own_votes(graph), offsetof(Votes, rows)) < static_cast<double>(end);
  op.scope().integers().require_none(
      broadcast(is_short, mask.type()), mask,
      fmt::format("takes rows {} to {} of a batch that has fewer. Give each rank whole batches",
                  begin, end - 1));
  Value result = value_of(
      begin == 0 ? all : reshape(rolled_rows(flatten(all), static_cast<int>(begin)), all.dims()));
  result.selection = {mask, end - begin};
  return result;
}

OpFamily mask_ops() {
  return {"Masks",
          {{"tril_triu", lower_tril_triu},
           {"masked_select", lower_masked_select,
            "Unless the mask is a fixed triangle, as in DLRM, the result is [part of a "
            "batch](paddle.md#shapes)"}}};
}

}  // namespace lockstep::ops
