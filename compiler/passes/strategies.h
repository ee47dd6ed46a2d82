// The passes behind the job's `strategy`. They keep to dense tensors, and leave tables as they are.
#pragma once

#include "compiler/compile.h"

namespace lockstep {

// Throws InputError, naming both, for settings that cannot work together or on this program.
void refuse_conflicts(const Graph& graph, const CompileOptions& options);

// On the graph as built: marks the states that are to be sharded or offloaded. The choice does not
// depend on the mode, so that training and evaluation share one State.
Graph place_states(const Graph& graph, const CompileOptions& options);
// On the graph as built: scales gradients into FP16's range around each product of the backward
// pass, skips the updates of a step that overflows, and adapts the scale.
Graph scale_gradients(const Graph& graph, const CompileOptions& options);

// In place of make_data_parallel. Each rank owns one run of every marked state and every gradient,
// and does the elementwise work on that. Whatever else needs such a tensor gathers it.
Graph shard_states(const Graph& graph, const CompileOptions& options);
// Joins small collectives of one kind into buckets.
Graph fuse_collectives(const Graph& graph, const CompileOptions& options);
// Reduces a large tensor to a scalar in two steps, of which the first can run in parallel.
Graph split_long_reductions(const Graph& graph, const CompileOptions& options);
// Whether `options.hosts` has several hosts, with the same several ranks on each.
bool has_hierarchy(const CompileOptions& options);
// Deals buckets to the rings, and makes their sums hierarchical if so.
Graph route_collectives(const Graph& graph, const CompileOptions& options);
// Makes one state of each run of small offloaded optimizer states.
Graph pack_offloaded_states(const Graph& graph, const CompileOptions& options);

}  // namespace lockstep
