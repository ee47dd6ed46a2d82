#include "compiler/pipeline/shared_part.h"

#include <algorithm>

#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;

bool has_all(const std::vector<bool>& marks, int64_t first, int64_t count) {
  return std::all_of(marks.begin() + first, marks.begin() + first + count, std::identity());
}

bool is_shared(const Graph& graph, Extent extent, const SharedInputs& inputs) {
  if (!extent.is_list()) return true;
  const ListSpec& list = graph.lists()[extent.list()];
  return list.kind == ListSpec::Kind::kRepeats ||
         (list.kind == ListSpec::Kind::kTokens && inputs.ragged_slots[list.column]);
}

// Whether the node gives all rows the same, if its operands do.
bool keeps_rows_alike(const Graph& graph, const Node& node, const SharedInputs& inputs) {
  if (!is_shared(graph, node.type.extent, inputs)) return false;
  const auto is_batched = [&](int input) { return graph[input].type.batched(); };
  if (!node.type.batched() && std::ranges::any_of(node.inputs, is_batched)) return false;
  if (const auto* op = node.as<Lookup>()) {
    return node.inputs.size() > 1 || std::ranges::all_of(op->bags, [&](const BagSource& bag) {
             return bag.ragged ? inputs.ragged_slots[bag.column]
                               : has_all(inputs.id_columns, bag.column, bag.words);
           });
  }
  if (const auto* op = node.as<BagSize>()) return inputs.ragged_slots[op->column];
  if (const auto* op = node.as<Index>()) {
    return op->what <= IndexOf::kLastToken && op->what != IndexOf::kPlace &&
           is_shared(graph, op->bag.extent, inputs);
  }
  return node
      .is<primitive::State, Constant, Iota, Reshape, Regroup, Slice, Transpose, Broadcast, Concat,
          Map, Reduce, Matmul, SliceMatmul, Gather, SegmentReduce, Attention, CustomGradient>();
}

bool is_shared_dense(const Graph& graph, const Node& node, const SharedInputs& inputs) {
  const auto* part = node.as<Slice>();
  const auto* whole = part ? graph[node.inputs[0]].as<Input>() : node.as<Input>();
  return whole && whole->section == Input::Section::kDense &&
         has_all(inputs.dense_columns, part ? part->begin : 0, node.type.dims[1]);
}

class Part final : public Program {
 public:
  Part(const Program& whole, SharedInputs inputs, std::string name, bool is_once)
      : whole_(whole), inputs_(std::move(inputs)), name_(std::move(name)), is_once_(is_once) {}

  const BatchSchema& schema() const override { return whole_.schema(); }

  void build(Graph& graph, Mode mode) const override {
    whole_.build(graph, mode);
    const bool for_one_rank = graph.for_one_rank();
    const std::vector<int> results = shared_results(graph, inputs_);
    const auto state_of = [&](Graph& own, size_t place) {
      TensorType type{graph[results[place]].type.dtype, graph[results[place]].type.dims};
      type.dims[0] = 1;
      return state(own, {fmt::format("{}/{}", name_, place), type, StateRole::kControl});
    };
    for (size_t place = 0; is_once_ && place < results.size(); ++place)
      assign(state_of(graph, place), sum({&graph, results[place]}, {0}, true));
    graph = Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
      if (is_once_) return graph[id].is<Output>() ? constant(rewriter.graph(), 0) : Tensor();
      const auto found = std::ranges::find(results, id);
      if (found == results.end()) return {};
      return broadcast(state_of(rewriter.graph(), found - results.begin()), graph[id].type);
    });
    if (for_one_rank) graph.set_for_one_rank();
  }

 private:
  const Program& whole_;
  SharedInputs inputs_;
  std::string name_;
  bool is_once_;
};

}  // namespace

std::vector<int> shared_results(const Graph& graph, const SharedInputs& inputs) {
  const std::vector<bool> live = graph.live_nodes();
  std::vector<bool> is_alike(graph.size());
  std::vector<bool> is_costly(graph.size());
  std::vector<int> results;
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!live[id]) continue;
    is_alike[id] = is_shared_dense(graph, node, inputs) ||
                   (std::ranges::all_of(node.inputs, [&](int input) { return is_alike[input]; }) &&
                    keeps_rows_alike(graph, node, inputs));
    is_costly[id] = is_alike[id] && node.type.batched() &&
                    (node.is<Matmul, SliceMatmul, Attention>() ||
                     std::ranges::any_of(node.inputs, [&](int input) { return is_costly[input]; }));
    for (const int input : node.inputs) {
      const TensorType& type = graph[input].type;
      if (!is_alike[id] && is_costly[input] && type.extent.is_rows() && type.dtype == DType::kF32 &&
          std::ranges::count(results, input) == 0)
        results.push_back(input);
    }
  }
  return results;
}

SplitProgram split_program(const Program& program, const SharedInputs& inputs,
                           const std::string& name) {
  return {std::make_unique<Part>(program, inputs, name, true),
          std::make_unique<Part>(program, inputs, name, false)};
}

}  // namespace lockstep
