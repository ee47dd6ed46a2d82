// What a table costs a training step on several ranks, by the model of core/network.h. Results
// depend on these figures, so they follow from the job, the ranks and the kind of device alone, and
// never from the batches that a rank has seen or the memory that is free.
#pragma once

#include <vector>

#include "compiler/options.h"
#include "core/graph.h"

namespace lockstep {

// One rank's use of a table in a step.
struct TableUse {
  int64_t rows = 0;
  int64_t width = 0;
  // Of a row with its optimizer's state.
  int64_t row_bytes = 0;
  double ids = 0;
  // If each slot's ids follow Zipf's law.
  double distinct_ids = 0;
  // Of the lookups' results.
  double gradient_rows = 0;
};

// Fills in what follows from the bags.
TableUse estimate_use(TableUse use, const Graph& graph, const std::vector<BagSource>& bags,
                      bool grows);

// Microseconds, for each way to train it.
struct TableCosts {
  // Replicated, with the whole gradient among the dense ones.
  double summed = 0;
  // Replicated, and each rank applies the gradient rows of all ranks.
  double gathered = 0;
  double sharded = 0;
};

TableCosts costs_of(const TableUse& use, const CompileOptions& options);

}  // namespace lockstep
