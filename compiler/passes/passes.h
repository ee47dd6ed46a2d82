// The passes, in the order in which they run. Each gives a new graph with the same effects.
//
// A row X(name, condition) declares `Graph name(const Graph&, const CompileOptions& options)`, and
// has it run if the condition holds. The graph is verified after each.
#pragma once

// On the graph as it was built, before the tables and the consensus.
#define LOCKSTEP_EARLY_PASSES(X)                                                                  \
  /* Marks the states to shard or offload, alike in every mode, so that modes share one State. */ \
  X(mark_state_storage, options.sharding != Sharding::kNone || options.offload.optimizer ||       \
                            options.offload.parameters)                                           \
  /* Scales gradients into FP16's range, and skips the updates of a step that overflows. */       \
  X(scale_gradients, mode == Mode::kTrain && options.precision == Precision::kFp16)

// On the whole step. `simplify` runs first, and after each.
#define LOCKSTEP_PASSES(X)                                                                         \
  /* One lookup for each table. */                                                                 \
  X(fuse_lookups, options.fuse)                                                                    \
  /* Where a concatenation takes the same columns from many slots, takes them from all at once. */ \
  X(fold_repeats, options.fuse)                                                                    \
  /* Turns matmuls with a side of 1 or 2 into loops, which fuse with their neighbours. */          \
  X(expand_thin_matmuls, options.fuse)                                                             \
  /* Moves a bias and a ReLU into their matmul, and on tensor cores a ReLU's gradient too. */      \
  X(fuse_matmul_epilogues, options.fuse)                                                           \
  /* Pads widths with zeros to what tensor cores need. */                                          \
  X(pad_matmuls, uses_tensor_cores(options))                                                       \
  /* Casts the matmuls' operands to 16 bits, and their results that have rows. */                  \
  X(lower_precision,                                                                               \
    options.precision == Precision::kBf16 || options.precision == Precision::kFp16)                \
  /* Keeps what is looked up in a trained table, and its gradient, in BF16. */                     \
  X(narrow_lookups, options.precision == Precision::kBf16)                                         \
  /* Sums every sum over rows over the ranks too, in buckets that start when they are full. */     \
  X(make_data_parallel, !shards_states(options))                                                   \
  /* Or each rank owns a run of every marked state and gradient; other readers gather them. */     \
  X(shard_states, shards_states(options))                                                          \
  /* Joins small collectives of one kind into buckets. */                                          \
  X(fuse_collectives, shards_states(options))                                                      \
  /* Lets tables share the all-to-all of their rows, and that of their gradients. */               \
  X(fuse_exchanges, options.ranks > 1)                                                             \
  /* Reduces a large tensor to a scalar in two steps, of which the first runs in parallel. */      \
  X(split_long_reductions, options.save_memory || options.precision == Precision::kFp16)           \
  /* Deals buckets to the rings, and sums them within and then between hosts if it can. */         \
  X(route_collectives, options.rings > 1 || !options.hosts.empty())                                \
  /* Makes one state of each run of small offloaded optimizer states. */                           \
  X(pack_offloaded_states, options.offload.optimizer)

#include <functional>
#include <set>

#include "compiler/options.h"
#include "compiler/program.h"
#include "core/graph.h"
#include "core/plan.h"

namespace lockstep {

#define LOCKSTEP_DECLARE_PASS(name, condition) \
  Graph name(const Graph& graph, const CompileOptions& options);
LOCKSTEP_EARLY_PASSES(LOCKSTEP_DECLARE_PASS)
LOCKSTEP_PASSES(LOCKSTEP_DECLARE_PASS)
#undef LOCKSTEP_DECLARE_PASS

// Throws InputError, naming both, for settings that cannot work together or on this program.
void refuse_conflicts(const Graph& graph, const CompileOptions& options);
// Whether `options.hosts` has several hosts, with the same several ranks on each.
bool has_hierarchy(const CompileOptions& options);

// Drops gradient rules, and folds layout changes, casts and identities.
Graph simplify(const Graph& graph);

// These four run between the two lists.

// Gives the states that the program's other steps use whole.
using WholeStates = std::function<std::set<std::string>()>;
// Places each table, and rewrites the uses of those that are managed.
std::vector<TableLayout> manage_tables(Graph& graph, Mode mode, const CompileOptions& options,
                                       const WholeStates& used_whole);
// Where it is faster than to gather all ranks' gradient rows, all-reduces a table's whole gradient.
Graph sum_small_tables(const Graph& graph, const CompileOptions& options);
// For a graph that is written for one rank: counts its own rows, and opens with the vote.
Graph localize_sums(const Graph& graph, const CompileOptions& options);
// Adds the commit that the votes decide, gates every write of state by it, and keeps the latch.
Graph add_consensus(Graph& graph, Mode mode, const CompileOptions& options);

// Gives each row update its entries, and all-gathers what a replicated table's update needs. It
// runs last, since a bucket would round the entries, and so these collectives stay on the first
// ring.
Graph list_entries(const Graph& graph, const CompileOptions& options);

}  // namespace lockstep
