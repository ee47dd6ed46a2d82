// Evaluates a Graph as it was built, one element at a time and in f64. It shares no code with the
// passes, the lowering or the devices.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/graph.h"
#include "tests/runtime/graph_runner.h"

namespace lockstep::test {

struct Estimate {
  double value = 0;
  // How far rounding may take a correct device from it. A comparison that rounding can flip makes
  // this large, so no test needs to avoid kinks.
  double error = 0;
};

// A batched tensor has only its live rows.
using Estimates = std::map<std::string, std::vector<Estimate>>;

// The outputs and the new states of the first step, over the rows of all ranks. Under 16-bit
// precision, the rows of sharded tables and their gradients are rounded on their way. Under BF16,
// so are all lookups' results and gradients.
Estimates evaluate(const Graph& graph, const Rows& rows, const std::map<std::string, Array>& states,
                   Precision precision = Precision::kFp32, bool shards_tables = false);

}  // namespace lockstep::test
