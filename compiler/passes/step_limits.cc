#include "compiler/passes/step_limits.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "compiler/passes/analysis.h"

namespace lockstep {
namespace {

using namespace primitive;

constexpr size_t kMostLaunches = 20'000;
constexpr size_t kMostStoredValues = 50'000;
// Within this depth of the inputs, fold_repeats may merge the values of many slots into one.
constexpr int kFoldedDepth = 32;

// `simplify` removes casts, and some arithmetic with constants.
bool is_sure_to_compute(const Graph& graph, const Node& node) {
  if (node.is<Reduce, Matmul, SliceMatmul>()) return true;
  if (!node.as<Map>() || is_cast(node)) return false;
  return std::ranges::none_of(node.inputs, [&](int input) {
    while (only_moves(graph[input])) input = graph[input].inputs[0];
    const auto* number = graph[input].as<Constant>();
    return number != nullptr && (number->value == 0 || number->value == 1);
  });
}

// A matmul has a launch of its own, and a sum over rows takes two launches in sequence.
size_t fewest_launches(const Graph& graph, const std::vector<bool>& live, bool fuses) {
  size_t alone = 0;
  std::vector<size_t> in_sequence(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!live[id]) continue;
    for (const int input : node.inputs) {
      in_sequence[id] = std::max(in_sequence[id], in_sequence[input]);
    }
    if (is_partial(graph, node)) in_sequence[id] += 2;
    const bool is_task = (node.as<Matmul>() && !is_thin_matmul(graph, node)) ||
                         (node.as<Communicate>() && node.is_effect());
    alone += is_task || (!fuses && is_sure_to_compute(graph, node));
  }
  return std::max(alone, std::ranges::max(in_sequence));
}

// The most values that have been computed and read, and are yet to be read again: above all, those
// that the forward pass keeps for the backward pass.
size_t most_kept_at_once(const Graph& graph, const std::vector<bool>& live) {
  std::vector<int> depth(graph.size());
  std::vector<int> first_reader(graph.size());
  std::vector<int> last_reader(graph.size());
  // The node whose elements each one has.
  std::vector<int> origin(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool is_view = node.is<Reshape, Regroup, CustomGradient>();
    origin[id] = is_view ? origin[node.inputs[0]] : id;
    if (!live[id] || is_view) continue;
    for (const int input : node.inputs) {
      const int value = origin[input];
      depth[id] = std::max(depth[id], depth[value] + 1);
      if (first_reader[value] == 0) first_reader[value] = id;
      last_reader[value] = id;
    }
  }
  std::vector<int> change(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    if (depth[id] <= kFoldedDepth || !is_sure_to_compute(graph, graph[id])) continue;
    ++change[first_reader[id]];
    --change[last_reader[id]];
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

}  // namespace

void check_launches(size_t launches) {
  if (launches <= kMostLaunches) return;
  throw InputError(
      "a step would take {} launches or more, and the limit is {}; use a smaller program or fewer "
      "strategy.micro_batches, and leave debug.fuse and debug.op_by_op unset",
      launches, kMostLaunches);
}

void check_stored_values(size_t values) {
  if (values <= kMostStoredValues) return;
  throw InputError(
      "a step would store {} values or more between its launches, and the limit is {}; use a "
      "smaller program",
      values, kMostStoredValues);
}

void refuse_oversized_step(const Graph& graph, bool fuses) {
  if (static_cast<size_t>(graph.size()) <= kMostLaunches / 2) return;
  const std::vector<bool> live = graph.live_nodes();
  check_launches(fewest_launches(graph, live, fuses));
  check_stored_values(most_kept_at_once(graph, live));
}

}  // namespace lockstep
