#include "compiler/compile.h"

#include <numbers>

#include "compiler/emit.h"
#include "compiler/lower/lowered.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/probes.h"
#include "compiler/passes/strategies.h"
#include "compiler/schedule/schedule.h"
#include "compiler/schedule/tasks.h"

namespace lockstep {
namespace {

Tensor first_value(Graph& graph, const StateSpec& spec) {
  uint64_t salt = first_value_seed(spec.name, 0);
  const auto uniform = [&] {
    return emit(graph, primitive::Random{salt++}, {}, {DType::kF32, spec.type.dims});
  };
  const auto normal = [&] {
    const Tensor radius = map(ScalarOp::kSqrt, {-2 * map(ScalarOp::kLog, {uniform()})});
    return radius * map(ScalarOp::kCos, {2 * std::numbers::pi * uniform()});
  };
  const auto [kind, a, b] = spec.initializer;
  if (kind == Initializer::Kind::kConstant) return constant(graph, a, spec.type);
  if (kind == Initializer::Kind::kUniform) return a + (b - a) * uniform();
  if (kind == Initializer::Kind::kNormal) return a + b * normal();
  // Four draws all miss for one element in 200,000, which then takes the mean.
  Tensor accepted = constant(graph, 0);
  for (int draw = 0; draw < 4; ++draw) {
    const Tensor candidate = normal();
    accepted = select(map(ScalarOp::kAbs, {candidate}) < 2, candidate, accepted);
  }
  return a + b * accepted;
}

Plan compile_built_step(Graph& graph, Mode mode, const CompileOptions& options) {
  verify(graph);
  refuse_conflicts(graph, options);
  const bool for_one_rank = graph.for_one_rank();
  const auto run = [&](Pass pass) {
    graph = pass(graph, options);
    verify(graph);
  };
  if (options.sharding != Sharding::kNone || options.offload.optimizer ||
      options.offload.parameters) {
    run(place_states);
  }
  if (mode == Mode::kTrain && options.precision == Precision::kFp16) run(scale_gradients);
  std::vector<TableLayout> tables = manage_tables(graph, mode, options);
  verify(graph);

  // Past the consensus, which is then among the program's collectives, each rank is on its own.
  CompileOptions rest = options;
  if (for_one_rank) {
    run(localize_sums);
    rest.rank = 0;
    rest.ranks = 1;
  }
  Plan plan = compile_graph(add_consensus(graph, mode, options), rest);
  plan.for_one_rank = for_one_rank;
  plan.tables = std::move(tables);
  return plan;
}

}  // namespace

uint64_t first_value_seed(const std::string& name, uint64_t seed) {
  // FNV-1a, which is the same on every platform.
  uint64_t hash = 0xCBF29CE484222325;
  for (unsigned char c : name) hash = (hash ^ c) * 0x100000001B3;
  return random_seed(hash, seed);
}

Plan compile_graph(const Graph& graph, const CompileOptions& options) {
  Graph current = simplify(graph, options);
  const auto run = [&](Pass pass) {
    current = simplify(pass(current, options), options);
    verify(current);
  };
  if (options.fuse) {
    run(fuse_lookups);
    run(expand_thin_matmuls);
    run(fuse_matmul_epilogues);
  }
  run(pad_matmuls);
  run(lower_precision);
  const bool shards = options.sharding != Sharding::kNone && options.ranks > 1;
  run(shards ? shard_states : make_data_parallel);
  if (shards) run(fuse_collectives);
  if (options.save_memory || options.precision == Precision::kFp16) run(split_long_reductions);
  if (options.rings > 1 || !options.hosts.empty()) run(route_collectives);
  if (options.offload.optimizer) run(pack_offloaded_states);

  Lowered lowered = options.micro_batches > 1 ? Lowered() : lower(current, options);
  std::vector<Task> tasks = options.micro_batches > 1
                                ? make_micro_batch_tasks(current, options, lowered)
                                : make_tasks(lowered, options);
  Plan plan = schedule(std::move(tasks), lowered, options);
  verify(plan);
  return plan;
}

Plan compile_step(const Program& program, Mode mode, const CompileOptions& options) {
  Graph graph(program.schema(), options.row_capacity);
  program.build(graph, mode);
  return compile_built_step(graph, mode, options);
}

Plan compile_probed_step(const Program& program, const CompileOptions& options, bool updates,
                         Probes& probes) {
  Graph graph(program.schema(), options.row_capacity);
  program.build(graph, Mode::kTrain);
  probes.add_to(graph, updates);
  return compile_built_step(graph, Mode::kTrain, options);
}

Plan compile_startup(const std::vector<StateSpec>& states, const CompileOptions& options) {
  Graph graph({}, 1);
  for (const StateSpec& spec : states) {
    graph.set_source(spec.name);
    assign(state(graph, spec), first_value(graph, spec));
  }
  // Unfused, each draw would take as much memory as its table.
  CompileOptions local{.device = options.device, .seed = options.seed};
  return compile_graph(graph, local);
}

}  // namespace lockstep
