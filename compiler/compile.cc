#include "compiler/compile.h"

#include <numbers>

#include "compiler/emit.h"
#include "compiler/lower/lowered.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/probes.h"
#include "compiler/schedule/schedule.h"

namespace lockstep {
namespace {

// FNV-1a, which is the same on every platform.
uint64_t salt_of(const std::string& name) {
  uint64_t hash = 0xCBF29CE484222325;
  for (unsigned char c : name) hash = (hash ^ c) * 0x100000001B3;
  return hash;
}

Tensor first_value(Graph& graph, const StateSpec& spec) {
  uint64_t salt = salt_of(spec.name);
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
  if (!graph.for_one_rank()) return compile_graph(add_consensus(graph, mode, options), options);

  // Past the consensus, which is then among the program's collectives, each rank is on its own.
  Graph local = localize_sums(graph, options);
  CompileOptions alone = options;
  alone.rank = 0;
  alone.ranks = 1;
  Plan plan = compile_graph(add_consensus(local, mode, options), alone);
  plan.for_one_rank = true;
  return plan;
}

}  // namespace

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
  run(make_data_parallel);

  Lowered lowered = lower(current, options);
  if (options.fuse) inline_stages(lowered);
  Plan plan = schedule(form_kernels(lowered, options), lowered, options);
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
