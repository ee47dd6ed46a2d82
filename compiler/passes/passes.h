// Each pass gives a new graph with the same effects.
#pragma once

#include "compiler/compile.h"

namespace lockstep {

using Pass = Graph (*)(const Graph&, const CompileOptions&);

// For a graph that is written for one rank: counts its own rows, and opens with the vote.
Graph localize_sums(const Graph& graph, const CompileOptions& options);
// Adds the commit that the votes decide, gates every write of state by it, and keeps the latch.
Graph add_consensus(Graph& graph, Mode mode, const CompileOptions& options);

// Places each table, and rewrites the uses of those that are managed. It comes before the
// consensus.
std::vector<TableLayout> manage_tables(Graph& graph, Mode mode, const CompileOptions& options);

// Drops gradient rules, and folds layout changes, casts and identities.
Graph simplify(const Graph& graph, const CompileOptions& options);
// One lookup for each table.
Graph fuse_lookups(const Graph& graph, const CompileOptions& options);
// Turns products with a side of 1 or 2 into loops, which fuse with their neighbours.
Graph expand_thin_matmuls(const Graph& graph, const CompileOptions& options);
// Moves a following bias and ReLU into the product, and on tensor cores a ReLU's gradient too.
Graph fuse_matmul_epilogues(const Graph& graph, const CompileOptions& options);
// Pads widths with zeros to what tensor cores need.
Graph pad_matmuls(const Graph& graph, const CompileOptions& options);
// Under BF16 and FP16, casts the products' operands, and their results that have a row for each
// input row.
Graph lower_precision(const Graph& graph, const CompileOptions& options);
// Sums every sum over rows over the ranks too, in buckets that start as their members are ready.
Graph make_data_parallel(const Graph& graph, const CompileOptions& options);

}  // namespace lockstep
