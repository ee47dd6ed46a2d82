#include <algorithm>

#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;
using Kind = Collective::Kind;

class Sharder {
 public:
  Sharder(const Graph& graph, const CompileOptions& options)
      : graph_(graph), options_(options), forms_(graph.size()), runs_(graph.size()) {
    choose_forms();
  }

  Graph run() {
    std::vector<StateSpec> states = graph_.states();
    for (StateSpec& spec : states) {
      if (spec.shard) spec.type = run_type(spec.type);
    }
    return Rewriter::run(
        graph_, [this](Rewriter& rewriter, int id) { return whole(rewriter, id); }, states);
  }

 private:
  enum class Form : uint8_t {
    kWhole,
    // This rank's part of a sum over rows. Its only reader changes its layout, and is summed
    // instead.
    kShare,
    // Such a part, at the node where it is all-reduced or reduce-scattered.
    kSummed,
    kScattered,
    // Each rank computes its own run.
    kRun,
  };

  bool has_runs(int id) const { return forms_[id] == Form::kScattered || forms_[id] == Form::kRun; }

  void choose_forms() {
    const std::vector<bool> live = graph_.live_nodes();
    const std::vector<bool> feeds_rows = needed_by_rows(graph_);
    // For each node: its only reader, -1 for none, or -2 for several.
    std::vector<int> reader(graph_.size(), -1);
    for (int id = 0; id < graph_.size(); ++id) {
      if (!live[id]) continue;
      for (int input : graph_[id].inputs) reader[input] = reader[input] == -1 ? id : -2;
    }
    for (int id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (is_partial(graph_, node) ||
          (!node.inputs.empty() && forms_[node.inputs[0]] == Form::kShare)) {
        const Node* next = reader[id] >= 0 ? &graph_[reader[id]] : nullptr;
        const bool scatters = !feeds_rows[id] && can_be_sharded(node.type, options_.ranks);
        forms_[id] = scatters ? Form::kScattered : Form::kSummed;
        if (next && next->is<Reshape, Slice, Transpose>()) {
          forms_[id] = Form::kShare;
        }
      } else if (node.as<State>()
                     ? graph_.spec_of(id).shard.has_value()
                     : node.is<Map, Reshape>() &&
                           std::ranges::any_of(node.inputs, [&](int x) { return has_runs(x); })) {
        forms_[id] = Form::kRun;
      }
    }
  }

  TensorType run_type(const TensorType& type) const {
    return {type.dtype, {ceil_div(type.elements(), options_.ranks)}};
  }

  // The elements of this rank's run that are not padding.
  int64_t real_elements(const TensorType& type) const {
    const int64_t run = run_type(type).elements();
    return std::min(run, type.elements() - options_.rank * run);
  }

  Tensor own_run(Rewriter& rewriter, int id) {
    if (runs_[id]) return runs_[id];
    const Node& node = graph_[id];
    Graph& to = rewriter.graph();
    const TensorType type = run_type(node.type);
    if (forms_[id] == Form::kScattered) {
      const Tensor padded =
          pad(reshape(rewriter.copy(id), {-1}), 0, type.elements() * options_.ranks);
      return runs_[id] = communicate(padded, {Kind::kReduceScatter}, options_.ranks);
    }
    if (forms_[id] == Form::kRun) {
      const Tensors inputs = map_each(node.inputs, [&](int x) { return own_run(rewriter, x); });
      return runs_[id] = node.as<Reshape>() ? inputs[0] : emit(to, node.op, inputs, type);
    }
    if (node.as<Broadcast>() && graph_[node.inputs[0]].type.elements() == 1) {
      return runs_[id] = broadcast(reshape(rewriter(node.inputs[0]), {1}), type);
    }
    const int64_t begin = options_.rank * type.elements();
    const Tensor own =
        slice(reshape(rewriter(id), {-1}), 0, begin, begin + real_elements(node.type));
    return runs_[id] = pad(own, 0, type.elements());
  }

  // The gathers that nothing reads are dropped later.
  Tensor whole(Rewriter& rewriter, int id) {
    const Node& node = graph_[id];
    if (forms_[id] == Form::kSummed) return communicate(rewriter.copy(id), {Kind::kAllReduce});
    if (has_runs(id)) {
      const Tensor all = communicate(own_run(rewriter, id), {Kind::kAllGather}, options_.ranks);
      return reshape(slice(all, 0, 0, node.type.elements()), node.type.dims);
    }
    if (node.inputs.empty() || !has_runs(node.inputs[0])) return {};
    const Tensor own = own_run(rewriter, node.inputs[0]);
    if (node.as<Assign>()) {
      return emit(rewriter.graph(), Assign{}, {own, own_run(rewriter, node.inputs[1])}, {});
    }
    if (const auto* op = node.as<Reduce>(); op && node.type.elements() == 1) {
      const Tensor real = slice(own, 0, 0, real_elements(graph_[node.inputs[0]].type));
      const Tensor part = reshape(reduce_all(op->reduction, real), node.type.dims);
      return communicate(part, {.kind = Kind::kAllReduce, .reduction = op->reduction});
    }
    return {};
  }

  const Graph& graph_;
  const CompileOptions& options_;
  std::vector<Form> forms_;
  Tensors runs_;
};

}  // namespace

Graph shard_states(const Graph& graph, const CompileOptions& options) {
  return Sharder(graph, options).run();
}

Graph split_long_reductions(const Graph& graph, const CompileOptions&) {
  constexpr int64_t kWidth = 2048;
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    const auto* op = node.as<Reduce>();
    if (!op || node.type.elements() != 1) return {};
    const Tensor x = rewriter(node.inputs[0]);
    const int64_t count = x.type().elements();
    if (x.type().batched() || count < 4 * kWidth) return {};
    const Tensor flat = reshape(x, {-1});
    const int64_t even = count / kWidth * kWidth;
    Tensors parts{reduce(op->reduction, reshape(slice(flat, 0, 0, even), {-1, kWidth}), {1})};
    if (even < count)
      parts.push_back(reduce(op->reduction, slice(flat, 0, even, count), {0}, true));
    return reshape(reduce_all(op->reduction, concat(parts, 0)), node.type.dims);
  });
}

}  // namespace lockstep
