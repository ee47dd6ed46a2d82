#include <cstddef>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "core/error.h"

namespace lockstep {
namespace {

using namespace primitive;

Tensor find_loss(Graph& graph) {
  for (int id = 0; id < graph.size(); ++id) {
    const auto* named = graph[id].as<Output>();
    if (!named || named->name != kLossOutput) continue;
    const Tensor loss = input_of({&graph, id}, 0);
    if (loss.type().batched || loss.type().elements() != 1) {
      throw InputError("the loss is {}, but must be one number; take its mean",
                       to_string(loss.type()));
    }
    return cast(reshape(loss, {}), DType::kF32);
  }
  throw_bug("a training step has no loss");
}

}  // namespace

Graph add_consensus(Graph& graph, Mode mode, const CompileOptions& options) {
  graph.set_source("consensus");
  const auto none = [&](size_t vote) { return global_vote(graph, vote) < 1; };
  const Tensor latch = state(graph, {.name = kLatchState, .role = StateRole::kControl});

  Tensor commit = (latch < 1) * (global_rows(graph) > 0) * none(offsetof(Votes, replan));
  if (mode == Mode::kTrain) {
    if (options.end_of_data == EndOfData::kFirstDone) {
      commit = commit * none(offsetof(Votes, dry_lanes));
    }
    // The loss is summed over the ranks, so this is the second vote.
    commit = commit * map(ScalarOp::kIsFinite, {find_loss(graph)});
    assign(step_counter(graph), step_counter(graph) + 1);
  }
  assign(latch, 1 - commit * none(offsetof(Votes, stop)) * none(offsetof(Votes, checkpoint)));
  output(kVotesOutput, global_votes(graph));
  output(kCommittedOutput, commit);

  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (node.as<Assign>() && node.inputs[0] != latch.id) {
      const std::vector<Tensor> x = rewriter.inputs(id);
      const Tensor gated = cast(select(rewriter(commit.id), x[1], x[0]), x[0].type().dtype);
      return emit(rewriter.graph(), Assign{}, {x[0], gated}, {});
    }
    if (const auto* update = node.as<UpdateRows>()) {
      std::vector<Tensor> x = rewriter.inputs(id);
      x.push_back(rewriter(commit.id));
      return emit(rewriter.graph(), UpdateRows{update->bags, update->states, update->rule, true}, x,
                  {});
    }
    return {};
  });
}

}  // namespace lockstep
