// Triangles of matrices, and the selection by a fixed mask that DLRM builds from them.
#include <optional>

#include "base/error.h"
#include "frontends/paddle/ops/op_def.h"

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

void lower_masked_select(Op& op) {
  const Tensor x = op.moved("X");
  if (!x.type().batched() || x.rank() != 3 || op.value("Mask").type.dims != x.dims()) {
    throw InputError("X and Mask must both hold one matrix for each row of the batch");
  }
  const int64_t width = x.dim(2);
  op.scope().spend(x.dim(1) * width);
  std::vector<bool> diagonals;
  for (int64_t offset = 1 - x.dim(1); offset < width; ++offset) {
    const auto known = known_element(op.scope(), op.input("Mask"), op.index, offset);
    if (!known) throw InputError("Mask must be a fixed triangle, not depend on the data");
    diagonals.push_back(*known != 0);
  }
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
  Value result = value_of(concat(runs, 1));
  result.folded = true;
  op.set("Y", result);
}

}  // namespace

OpFamily mask_ops() {
  return {"Masks",
          {{"tril_triu", lower_tril_triu},
           {"masked_select", lower_masked_select,
            "The mask is a fixed triangle, as in DLRM, and the result is reshaped to rows"}}};
}

}  // namespace lockstep::ops
