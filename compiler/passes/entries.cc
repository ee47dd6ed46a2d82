#include <algorithm>

#include "base/error.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;

// The kernel widens a 16-bit gradient as it reads it, so the cast need not be stored or sent.
// Micro-batches always collect their rows of the gradient in f32.
Tensor without_widening(Tensor gradient, const CompileOptions& options) {
  if (options.micro_batches > 1 || !is_cast(node_of(gradient))) return gradient;
  const Tensor narrow = input_of(gradient, 0);
  return size_of(narrow.type().dtype) == 2 ? narrow : gradient;
}

void add_entries(RowSource& rows, Tensors& inputs, const CompileOptions& options) {
  Graph& graph = *inputs[0].graph;
  // Ids from the batch name the same rows on all ranks, so every rank applies all gradients.
  const bool is_shared = rows.ids < 0 && !rows.local;
  const int ranks = is_shared ? options.ranks : 1;
  const auto gathered = [&](Tensor x) {
    return ranks == 1 ? x : communicate(x, {Collective::Kind::kAllGather}, ranks);
  };
  const int64_t sources = gradient_rows(graph, rows.bags);
  const int64_t ragged = std::ranges::count_if(
      rows.bags, [](const BagSource& bag) { return bag.ragged && bag.extent.is_rows(); });
  const int64_t count = sources - graph.row_capacity() * ragged +
                        (ragged > 0 ? std::max<int64_t>(options.ragged_id_capacity, 1) : 0);
  if (std::max(count, sources) * ranks >= int64_t{1} << 31) {
    throw InputError("a step would hold more than 2^31 ids; lower data.batch_size");
  }
  const Tensor entries =
      emit(graph, ListEntries{rows.bags, is_shared ? options.rank : 0},
           rows.ids < 0 ? Tensors{} : Tensors{inputs[rows.ids]}, {DType::kI64, {count}});
  if (std::ranges::any_of(rows.bags, &BagSource::weighted)) {
    rows.sources = append(inputs, gathered(emit(graph, SecondResult{}, {entries}, entries.type())));
  }
  rows.entries = append(inputs, gathered(entries));
  inputs[0] = gathered(without_widening(inputs[0], options));
}

}  // namespace

Graph list_entries(const Graph& graph, const CompileOptions& options) {
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const auto with_entries = [&](auto op) {
      Tensors inputs = rewriter.inputs(id);
      if (op.rows.entries < 0) add_entries(op.rows, inputs, options);
      return emit(rewriter.graph(), op, inputs, graph[id].type);
    };
    if (const auto* scatter = graph[id].as<ScatterRows>()) return with_entries(*scatter);
    const auto* update = graph[id].as<UpdateRows>();
    return update ? with_entries(*update) : Tensor{};
  });
}

}  // namespace lockstep
