// A small replicated table is trained like a dense weight: each rank sums its own rows' gradients
// into a matrix of the table's size, and that is all-reduced. The cost does not grow with the
// ranks.
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "compiler/passes/table_costs.h"

namespace lockstep {
namespace {

using namespace primitive;

Tensors evaluate(const Expr& rule, const Tensors& arguments) {
  Tensors terms;
  for (const Expr::Term& term : rule.terms) {
    if (term.kind == Expr::Term::Kind::kArgument) {
      terms.push_back(arguments.at(term.from[0]));
    } else if (term.kind == Expr::Term::Kind::kConstant) {
      terms.push_back(constant(*arguments[0].graph, term.constant));
    } else {
      Tensors operands(operand_count(term.op));
      for (size_t i = 0; i < operands.size(); ++i) operands[i] = terms[term.from[i]];
      terms.push_back(map(term.op, operands));
    }
  }
  return map_each(rule.results, [&](int term) { return terms[term]; });
}

Tensor summed(ScatterRows op, Tensor gradient, const TensorType& type) {
  op.rows.local = true;
  return communicate(emit(*gradient.graph, op, {gradient}, type), {Collective::Kind::kAllReduce});
}

// Rows without a gradient get no step of the optimizer, as in UpdateRows.
void update_densely(const UpdateRows& op, Tensors inputs) {
  Graph& graph = *inputs[0].graph;
  const Tensor weights = inputs[1];
  const int64_t width = weights.dim(1);
  const int counted = op.counted_columns;
  const Tensor ones = constant(graph, 1, {DType::kF32, {gradient_rows(graph, op.rows.bags), 1}});
  const Tensor is_trained =
      summed({.rows = op.rows, .marks = true}, ones, {DType::kF32, {weights.dim(0), 1}});
  const Tensor gradient = inputs[0] = summed({op.rows}, inputs[0], weights.type());
  if (op.row_wise) {
    const Tensor derivatives = slice(gradient, 1, counted, width);
    inputs.push_back(mean(derivatives * derivatives, {1}, true));
  }
  Tensors next = evaluate(op.rule, inputs);
  if (counted > 0) {
    next[0] =
        concat({slice(weights + gradient, 1, 0, counted), slice(next[0], 1, counted, width)}, 1);
  }
  for (int i = 0; i < op.states; ++i)
    assign(inputs[1 + i], select(is_trained, next[i], inputs[1 + i]));
}

bool sums_faster(const Graph& graph, const RowSource& rows, const TensorType& table,
                 int64_t row_bytes, const CompileOptions& options) {
  // A managed table has ids or entries of its own.
  if (rows.ids >= 0 || rows.entries >= 0) return false;
  const TableCosts costs = costs_of(
      estimate_use({table.dims[0], table.dims[1], row_bytes}, graph, rows.bags, false), options);
  return costs.summed <= costs.gathered;
}

}  // namespace

Graph sum_small_tables(const Graph& graph, const CompileOptions& options) {
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (const auto* scatter = node.as<ScatterRows>()) {
      return sums_faster(graph, scatter->rows, node.type, 0, options)
                 ? summed(*scatter, rewriter(node.inputs[0]), node.type)
                 : Tensor{};
    }
    const auto* update = node.as<UpdateRows>();
    if (!update) return {};
    int64_t row_bytes = 0;
    for (int i = 1; i <= update->states; ++i) row_bytes += graph[node.inputs[i]].type.dims[1] * 4;
    if (!sums_faster(graph, update->rows, graph[node.inputs[1]].type, row_bytes, options))
      return {};
    update_densely(*update, rewriter.inputs(id));
    return constant(rewriter.graph(), 0);
  });
}

}  // namespace lockstep
