#include "compiler/pipeline/compile.h"

#include "compiler/lower/lowered.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/probes.h"
#include "compiler/passes/step_limits.h"
#include "compiler/passes/table_placement.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/tasks.h"

namespace lockstep {
namespace {

#define LOCKSTEP_RUN_PASS(name, condition) \
  if (condition) run(name(graph, options));

Graph run_passes(Graph graph, const CompileOptions& options) {
  const auto run = [&](const Graph& next) { verify(graph = simplify(next)); };
  LOCKSTEP_PASSES(LOCKSTEP_RUN_PASS)
  verify(graph = list_entries(graph, options));
  return graph;
}

// A table stays where training puts it, so that must suit the evaluation too.
std::set<std::string> evaluated_whole(const Program& program, const CompileOptions& options) {
  Graph graph(program.schema(), options.row_capacity, options.lists);
  try {
    program.build(graph, Mode::kEvaluate);
  } catch (const InputError&) {
    return {};
  }
  return states_used_whole(graph);
}

Plan compile_built_step(const Program& program, Graph& graph, Mode mode,
                        const CompileOptions& options) {
  refuse_oversized_step(graph, options.fuse);
  verify(graph);
  refuse_conflicts(graph, options);
  for (const ListSpec& list : graph.lists()) {
    if (mode != Mode::kTrain || list.kind != ListSpec::Kind::kTokens) continue;
    graph.declare({token_capacity_state(list), {DType::kF64}, StateRole::kControl});
  }
  const bool for_one_rank = graph.for_one_rank();
  const auto run = [&](Graph next) { verify(graph = std::move(next)); };
  LOCKSTEP_EARLY_PASSES(LOCKSTEP_RUN_PASS)
  // A pass gives a new graph, which does not know.
  if (for_one_rank) graph.set_for_one_rank();
  std::vector<TableLayout> tables = manage_tables(graph, mode, options, [&] {
    return mode == Mode::kTrain ? evaluated_whole(program, options) : std::set<std::string>();
  });
  verify(graph);
  if (options.ranks > 1 && !for_one_rank) run(sum_small_tables(graph, options));

  // Past the consensus, which is then among the program's collectives, each rank is on its own.
  CompileOptions rest = options;
  if (for_one_rank) {
    run(localize_sums(graph, options));
    rest.rank = 0;
    rest.ranks = 1;
  }
  Plan plan = compile_graph(add_consensus(graph, mode, options), rest);
  plan.for_one_rank = for_one_rank;
  plan.tables = std::move(tables);
  return plan;
}

}  // namespace

Plan compile_graph(const Graph& graph, const CompileOptions& options) {
  const Graph ready = run_passes(simplify(graph), options);
  Lowered lowered = options.micro_batches > 1 ? Lowered() : lower(ready, options);
  std::vector<Task> tasks = options.micro_batches > 1
                                ? make_micro_batch_tasks(ready, options, lowered)
                                : make_tasks(lowered, options);
  Plan plan = schedule(std::move(tasks), lowered, options);
  verify(plan);
  return plan;
}

Plan compile_step(const Program& program, Mode mode, const CompileOptions& options) {
  Graph graph(program.schema(), options.row_capacity, options.lists);
  program.build(graph, mode);
  CompileOptions pipelined = options;
  pipelined.looks_ahead = mode == Mode::kTrain;
  return compile_built_step(program, graph, mode, pipelined);
}

Plan compile_probed_step(const Program& program, const CompileOptions& options, bool updates,
                         Probes& probes) {
  Graph graph(program.schema(), options.row_capacity, options.lists);
  program.build(graph, Mode::kTrain);
  probes.add_to(graph, updates);
  return compile_built_step(program, graph, Mode::kTrain, options);
}

}  // namespace lockstep
