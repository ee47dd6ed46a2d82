#pragma once

#include <vector>

#include "compiler/passes/passes.h"
#include "compiler/passes/table_costs.h"

namespace lockstep {

inline bool is_drawn(const BagSource& bag) { return bag.extent.is_list() && !bag.ragged; }

struct FoundTable {
  TableLayout layout;
  // The node of each of the layout's states.
  std::vector<int> nodes;
  // Every bag that reads or trains it, once.
  std::vector<BagSource> bags;
  // Why it cannot be managed, if it cannot.
  std::string obstacle;
  bool is_trained = false;
  TableUse use;
};

// The graph's tables, each with its placement. Throws InputError for one that fits nowhere.
std::vector<FoundTable> place_tables(const Graph& graph, Mode mode, const CompileOptions& options,
                                     const WholeStates& used_whole);

// The states that something reads other than by rows.
std::set<std::string> states_used_whole(const Graph& graph);

}  // namespace lockstep
