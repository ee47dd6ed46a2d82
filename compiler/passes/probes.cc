#include "compiler/passes/probes.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/nn/functions.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"

namespace lockstep {
namespace {

using namespace primitive;

bool is_as_finite_as_its_input(const Node& node) {
  return node.is<Reshape, Regroup, Transpose, Broadcast, CustomGradient>();
}

std::vector<int> find_ends(Graph& graph, bool updates) {
  std::vector<int> ends{find_output(graph, kLossOutput).id};
  for (int id = 0; updates && id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.as<UpdateRows>()) ends.push_back(node.inputs[0]);
    if (node.as<Assign>() && graph.spec_of(node.inputs[0]).role <= StateRole::kOptimizer) {
      ends.push_back(node.inputs[1]);
    }
  }
  return ends;
}

std::string name_of_node(const Graph& graph, int id) {
  const Node& node = graph[id];
  if (node.as<State>()) return quote(graph.spec_of(id).name);
  if (node.as<Input>()) return "the batch's dense values";
  if (node.as<Lookup>() && graph[node.inputs[0]].as<State>()) {
    return "the rows looked up in " + quote(graph.spec_of(node.inputs[0]).name);
  }
  return fmt::format("the {} that {} gives", to_string(node.type), quote(node.source));
}

}  // namespace

void Probes::add_to(Graph& graph, bool updates) {
  ends_ = find_ends(graph, updates);
  const std::vector<bool> watched = graph.ancestors_of(ends_);
  const std::vector<bool> tables = find_tables(graph);
  probes_.assign(graph.size(), {});
  graph.set_source("probes");
  Tensors readings{constant(graph, 0, {DType::kF32, {1}})};
  const auto read = [&](Tensor value) {
    return append(readings, reshape(cast(value, DType::kF32), {1}));
  };
  for (int id = 0; id < std::ssize(probes_); ++id) {
    const Node& node = graph[id];
    if (!watched[id]) continue;
    Probe& probe = probes_[id];
    probe = {name_of_node(graph, id), node.inputs};
    const Tensor value{&graph, id};
    const bool is_float = node.type.dtype != DType::kI64 && node.type.dtype != DType::kU32;
    if (is_as_finite_as_its_input(node)) {
      probe.inputs.resize(1);
      probe.count = probes_[node.inputs[0]].count;
    } else if (is_float && !(node.as<State>() && tables[node.as<State>()->index])) {
      probe.count = read(count_non_finite(value));
      if (node.as<State>() && graph.spec_of(id).role == StateRole::kParameter) {
        probe.magnitude = read(reduce_all(Reduction::kMax, map(ScalarOp::kAbs, {value})));
      }
    }
  }
  output(kProbesOutput, concat(readings, 0));
}

std::string Probes::largest_weights_before(int probe, std::span<const float> readings) const {
  // Weights below this are no sign of divergence.
  float largest = 1e3;
  std::string clause;
  std::vector<bool> before(probes_.size());
  before[probe] = true;
  for (int id = probe; id >= 0; --id) {
    if (!before[id]) continue;
    for (int input : probes_[id].inputs) before[input] = true;
    const int place = probes_[id].magnitude;
    if (id == probe || place < 0 || !(readings[place] > largest)) continue;
    largest = readings[place];
    clause = fmt::format("; before it, {} has grown to {:.3g}", probes_[id].name, largest);
  }
  return clause;
}

std::string Probes::explain(std::span<const float> readings) const {
  const auto is_bad = [&](int id) {
    return probes_[id].count >= 0 && readings[probes_[id].count] > 0;
  };
  const auto end = std::ranges::find_if(ends_, is_bad);
  if (end == ends_.end()) return {};
  std::vector<bool> on_path(probes_.size());
  on_path[*end] = true;
  int first = *end;
  for (int id = *end; id >= 0; --id) {
    if (!on_path[id]) continue;
    first = id;
    for (int input : probes_[id].inputs) on_path[input] = is_bad(input);
  }
  return fmt::format("the first tensor that is not finite is {}, in {} of its elements{}",
                     probes_[first].name, readings[probes_[first].count],
                     largest_weights_before(first, readings));
}

}  // namespace lockstep
