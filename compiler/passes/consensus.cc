#include <cstddef>

#include "base/error.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "core/table_work.h"

namespace lockstep {
namespace {

using namespace primitive;

// What the ranks agree on. A graph that is written for one rank exchanges these by ordered
// collectives, beside its own.
struct Agreed {
  Tensor votes;
  // Null if the step has none.
  Tensor loss;
  Tensor skips;
};

Tensor as_loss(Tensor loss) {
  expect(static_cast<bool>(loss), "a training step has a loss");
  if (loss.type().batched() || loss.type().elements() != 1) {
    throw InputError("the loss is {}, but must be one number; take its mean",
                     to_string(loss.type()));
  }
  return cast(reshape(loss, {}), DType::kF32);
}

Agreed agree(Graph& graph, Mode mode, const CompileOptions& options) {
  const bool exchanges = graph.for_one_rank() && options.ranks > 1;
  // localize_sums put the vote second, after its input.
  Agreed agreed{exchanges ? Tensor{&graph, 1} : global_votes(graph)};
  if (mode != Mode::kTrain) return agreed;
  agreed.loss = as_loss(find_output(graph, kLossOutput));
  agreed.skips = find_output(graph, kSkippedOutput);
  if (!exchanges) return agreed;

  const Tensor zero = constant(graph, 0);
  const Tensor rows = vote_of(own_votes(graph), offsetof(Votes, rows));
  const Tensor share = rows / vote_of(agreed.votes, offsetof(Votes, rows));
  const Tensor own = concat({reshape(select(rows > 0, agreed.loss * share, zero), {1}),
                             reshape(agreed.skips ? agreed.skips : zero, {1})},
                            0);
  const Tensor all = communicate_in_order(own, {.ring = {.rank = options.rank}});
  agreed.loss = reshape(slice(all, 0, 0, 1), {});
  if (agreed.skips) agreed.skips = reshape(slice(all, 0, 1, 2), {}) > 0;
  return agreed;
}

// Whether the state stands still in a step that skips its updates.
bool is_trained(const StateSpec& spec) {
  return spec.role == StateRole::kParameter || spec.role == StateRole::kOptimizer ||
         spec.name == kStepState;
}

}  // namespace

Graph localize_sums(const Graph& graph, const CompileOptions& options) {
  Tensor vote;
  Graph local = Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    Graph& to = rewriter.graph();
    if (to.size() == 0 && options.ranks > 1) {
      to.set_source("consensus");
      vote = communicate_in_order(own_votes(to), {.ring = {.rank = options.rank}});
      to.set_source(graph[id].source);
    }
    const Node& node = graph[id];
    if (is_vote(graph, node)) {
      // So that a mean over no rows is 0.
      return cast(maximum(own_votes(to), 1), DType::kI64);
    }
    if (!node.as<Communicate>() || node.inputs.size() > 1 || !vote) return {};
    return emit(to, node.op, {rewriter(node.inputs[0]), vote}, node.type);
  });
  local.set_for_one_rank();
  return local;
}

Graph add_consensus(Graph& graph, Mode mode, const CompileOptions& options) {
  graph.set_source("consensus");
  const Tensor latch = state(graph, {.name = kLatchState, .role = StateRole::kControl});
  const Agreed agreed = agree(graph, mode, options);
  const auto none = [&](size_t vote) { return vote_of(agreed.votes, vote) < 1; };

  Tensor commit = (latch < 1) * (vote_of(agreed.votes, offsetof(Votes, rows)) > 0) *
                  none(offsetof(Votes, replan));
  if (const Tensor trouble = find_output(graph, kTableTroubleOutput))
    commit = commit * (trouble < 1);
  if (mode == Mode::kTrain) {
    if (options.end_of_data == EndOfData::kFirstDone) {
      commit = commit * none(offsetof(Votes, dry_lanes));
    }
    // The loss is summed over the ranks, so this is the second vote.
    commit = commit * map(ScalarOp::kIsFinite, {agreed.loss});
    assign(step_counter(graph), step_counter(graph) + 1);
  }
  const Tensor trains = agreed.skips ? commit * (agreed.skips < 1) : commit;
  assign(latch, 1 - commit * none(offsetof(Votes, stop)) * none(offsetof(Votes, checkpoint)) *
                        none(offsetof(Votes, metrics)) * none(offsetof(Votes, evaluation)) *
                        none(offsetof(Votes, snapshot)));
  output(kVotesOutput, agreed.votes);
  output(kCommittedOutput, commit);

  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (node.as<Assign>() && node.inputs[0] != latch.id) {
      const StateSpec& spec = graph.spec_of(node.inputs[0]);
      const Tensors x = rewriter.inputs(id);
      const Tensor condition = rewriter(is_trained(spec) ? trains.id : commit.id);
      return emit(rewriter.graph(), Assign{},
                  {x[0], cast(select(condition, x[1], x[0]), spec.type.dtype)}, {});
    }
    const auto* call = node.as<TableCall>();
    if (call && std::holds_alternative<tables::CountKeys>(call->work->op)) {
      Tensors x = rewriter.inputs(id);
      x.push_back(rewriter(trains.id));
      return emit(rewriter.graph(), *call, x, node.type);
    }
    if (const auto* update = node.as<UpdateRows>()) {
      Tensors x = rewriter.inputs(id);
      UpdateRows conditional = *update;
      conditional.condition = append(x, rewriter(trains.id));
      return emit(rewriter.graph(), conditional, x, {});
    }
    const auto* named = node.as<Output>();
    if (!named || !graph.for_one_rank() || mode != Mode::kTrain) return {};
    if (named->name != kLossOutput && named->name != kSkippedOutput) return {};
    const Tensor value = rewriter(named->name == kLossOutput ? agreed.loss.id : agreed.skips.id);
    return emit(rewriter.graph(), node.op, {value}, value.type());
  });
}

}  // namespace lockstep
