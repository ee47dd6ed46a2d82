// Only matmuls run in FP16, so only they need the scale: a gradient is multiplied by it on its way
// in, and the result divided. That equals scaling the loss, and asks nothing of the program.
#include <algorithm>

#include "compiler/collectives.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;

// A gradient that overflows at the lowest scale would at any. Its step is not skipped, so that the
// fault is reported.
constexpr double kLowestScale = 0x1p-14;
constexpr double kHighestScale = 0x1p32;

Tensor loss_scale(Graph& graph, const LossScaling& scaling) {
  return state(graph, {"lockstep/loss_scale", {}, StateRole::kControl, {.a = scaling.initial}});
}

// For each matmul of the backward pass, which input is the gradient. -1 for other nodes.
std::vector<int> find_gradient_inputs(const Graph& graph) {
  std::vector<int> losses;
  std::vector<int> updates;
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (const auto* named = node.as<Output>()) {
      if (named->name == kLossOutput) losses.push_back(id);
    } else if (node.as<Assign>() ? graph.spec_of(node.inputs[0]).role <= StateRole::kOptimizer
                                 : node.as<UpdateRows>() != nullptr) {
      updates.push_back(id);
    }
  }
  std::vector<bool> forward = graph.ancestors_of(losses);
  const std::vector<bool> trains = graph.ancestors_of(updates);
  std::vector<int> gradient_inputs(graph.size(), -1);
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is<Reshape, Regroup, Transpose, Slice>()) {
      forward[id] = forward[node.inputs[0]];
    }
    if (forward[id] || !trains[id] || !node.is<Matmul, SliceMatmul>()) continue;
    for (int input = 0; input < 2; ++input) {
      if (!forward[node.inputs[input]]) gradient_inputs[id] = input;
    }
  }
  return gradient_inputs;
}

void adapt_scale(Graph& graph, Tensor overflows, const LossScaling& scaling) {
  const Tensor scale = loss_scale(graph, scaling);
  const Tensor calm_steps =
      state(graph, {"lockstep/steps_without_overflow", {}, StateRole::kControl});
  const Tensor zero = constant(graph, 0);
  const Tensor grows = calm_steps + 1.5 > static_cast<double>(scaling.growth_steps);
  const Tensor grown = select(grows * (scale < kHighestScale), scale * 2, scale);
  assign(scale, select(overflows, scale / 2, grown));
  assign(calm_steps, select(overflows + grows, zero, calm_steps + 1));
}

}  // namespace

Graph scale_gradients(const Graph& graph, const CompileOptions& options) {
  const std::vector<int> gradient_inputs = find_gradient_inputs(graph);
  // Nodes that an overflow can reach, and the new nodes at which it would leave the backward pass.
  std::vector<bool> exposed(graph.size());
  std::vector<int> checked;
  int program_skips = -1;
  Graph scaled = Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    Tensors x = rewriter.inputs(id);
    if (const auto* named = node.as<Output>()) {
      if (named->name != kSkippedOutput) return {};
      program_skips = x[0].id;
      return x[0];
    }
    exposed[id] = std::ranges::any_of(node.inputs, [&](int input) { return exposed[input]; });
    Tensor result;
    if (const int gradient = gradient_inputs[id]; gradient >= 0) {
      const Tensor scale = loss_scale(rewriter.graph(), options.loss_scaling);
      x[gradient] = x[gradient] * scale;
      result = emit(rewriter.graph(), node.op, x, node.type) * (1 / scale);
      exposed[id] = true;
    }
    if (node.type.batched() || !exposed[id]) return result;
    if (result || is_partial(graph, node)) {
      if (!result) result = rewriter.copy(id);
      checked.push_back(result.id);
    } else if (node.is<Stack>()) {
      for (const Tensor piece : x) checked.push_back(piece.id);
    } else if (x[0].type().batched()) {
      checked.push_back(x[0].id);
    }
    return result;
  });

  scaled.set_source("loss scale");
  Tensor skips = program_skips < 0 ? Tensor{} : Tensor{&scaled, program_skips};
  if (!checked.empty()) {
    Tensor count = constant(scaled, 0);
    for (int id : checked) {
      count = count + reduce_all(Reduction::kSum, 1 - map(ScalarOp::kIsFinite, {{&scaled, id}}));
    }
    const Tensor overflows =
        (count > 0) * (loss_scale(scaled, options.loss_scaling) > kLowestScale);
    adapt_scale(scaled, overflows, options.loss_scaling);
    skips = skips ? skips + overflows : overflows;
  }
  if (skips) skip_updates_if(skips);
  return scaled;
}

}  // namespace lockstep
