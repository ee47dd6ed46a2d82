// Which states are sharded or offloaded, and which settings exclude each other.
#include <algorithm>
#include <map>

#include "base/error.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;

// Learning rates, powers of beta and the like stay on every device.
constexpr int64_t kFewestOffloaded = 8;

struct Member {
  int pack;
  int64_t begin;
};

// In the order of declaration, which is that of the updates.
std::vector<StateSpec> fill_packs(const Graph& graph, int64_t gather_bytes) {
  std::vector<StateSpec> packs;
  for (const StateSpec& spec : graph.states()) {
    if (!spec.offloaded || spec.role != StateRole::kOptimizer ||
        spec.type.bytes() >= gather_bytes) {
      continue;
    }
    if (packs.empty() || packs.back().type.bytes() >= gather_bytes) {
      StateSpec& pack = packs.emplace_back();
      pack.name = "lockstep/pack/" + spec.name;
      pack.type.dims = {0};
      pack.role = StateRole::kOptimizer;
      pack.offloaded = true;
    }
    packs.back().members.push_back(spec);
    packs.back().type.dims[0] += spec.type.elements();
  }
  std::erase_if(packs, [](const StateSpec& pack) { return pack.members.size() == 1; });
  return packs;
}

// Rows that are only regrouped and then put back need none.
bool needs_lists(const Graph& graph) {
  const auto is_repeats = [](const ListSpec& list) {
    return list.kind == ListSpec::Kind::kRepeats;
  };
  if (!std::ranges::all_of(graph.lists(), is_repeats)) return true;
  const Graph simple = simplify(graph);
  const std::vector<bool> live = simple.live_nodes();
  for (int id = 0; id < simple.size(); ++id) {
    if (live[id] && simple[id].type.extent.is_list()) return true;
  }
  return false;
}

}  // namespace

void refuse_conflicts(const Graph& graph, const CompileOptions& options) {
  const bool shards = options.sharding != Sharding::kNone;
  if (shards && !options.hosts.empty()) {
    throw InputError(
        "strategy.sharding and strategy.hierarchical_allreduce cannot be combined, since sharded "
        "gradients go to their owners and are never all-reduced; drop one");
  }
  if ((options.offload.optimizer || options.offload.parameters) && !options.save_memory) {
    throw InputError(
        "strategy.offload and strategy.order SPEED cannot be combined, since that order holds all "
        "states on the device at once; drop one");
  }
  if (options.micro_batches > 1 && needs_lists(graph)) {
    throw InputError(
        "strategy.micro_batches and a model with sequences, a softmax or a matmul for each of a "
        "row's vectors cannot be combined; drop "
        "strategy.micro_batches, and lower data.batch_size to save memory");
  }
  if (!graph.for_one_rank()) return;
  for (const auto& [is_set, name] :
       {std::pair{shards, "sharding"}, std::pair{options.rings > 1, "rings"},
        std::pair{!options.hosts.empty(), "hierarchical_allreduce"},
        std::pair{options.micro_batches > 1, "micro_batches"}}) {
    if (!is_set) continue;
    throw InputError(
        "strategy.{0} and a paddle program with its own collectives cannot be combined, since such "
        "a program runs as written; drop strategy.{0}, or export the program for one rank",
        name);
  }
}

Graph mark_state_storage(const Graph& graph, const CompileOptions& options) {
  const std::vector<bool> tables = find_tables(graph);
  std::vector<StateSpec> states = graph.states();
  for (size_t index = 0; index < states.size(); ++index) {
    StateSpec& spec = states[index];
    const bool is_parameter = spec.role == StateRole::kParameter;
    if (tables[index] || spec.type.dtype != DType::kF32 ||
        (!is_parameter && spec.role != StateRole::kOptimizer)) {
      continue;
    }
    if (options.sharding >= (is_parameter ? Sharding::kParameters : Sharding::kOptimizer) &&
        can_be_sharded(spec.type, options.ranks)) {
      spec.shard = StateShard{spec.type, options.rank};
    }
    spec.offloaded = spec.type.elements() >= kFewestOffloaded &&
                     (is_parameter ? options.offload.parameters : options.offload.optimizer);
  }
  return Rewriter::run(graph, [](Rewriter&, int) { return Tensor{}; }, states);
}

Graph pack_offloaded_states(const Graph& graph, const CompileOptions& options) {
  const std::vector<StateSpec> packs = fill_packs(graph, options.offload.gather_bytes);
  std::map<std::string, Member> members;
  for (int pack = 0; pack < std::ssize(packs); ++pack) {
    int64_t begin = 0;
    for (const StateSpec& spec : packs[pack].members) {
      members[spec.name] = {pack, begin};
      begin += spec.type.elements();
    }
  }
  std::vector<StateSpec> states = graph.states();
  std::erase_if(states, [&](const StateSpec& spec) { return members.contains(spec.name); });
  states.insert(states.end(), packs.begin(), packs.end());
  std::map<std::string, int> next_value;
  for (int id = 0; id < graph.size(); ++id) {
    if (graph[id].as<Assign>())
      next_value[graph.spec_of(graph[id].inputs[0]).name] = graph[id].inputs[1];
  }

  const auto rule = [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    Graph& to = rewriter.graph();
    const auto old_value = [&](const StateSpec& spec) {
      if (!members.contains(spec.name)) return state(to, spec);
      const auto [pack, begin] = members.at(spec.name);
      return reshape(slice(state(to, packs[pack]), 0, begin, begin + spec.type.elements()),
                     spec.type.dims);
    };
    if (node.as<State>()) return old_value(graph.spec_of(id));
    if (!node.as<Assign>() || !members.contains(graph.spec_of(node.inputs[0]).name)) return {};
    // Each member's Assign becomes the same node.
    const StateSpec& pack = packs[members.at(graph.spec_of(node.inputs[0]).name).pack];
    Tensors pieces;
    for (const StateSpec& spec : pack.members) {
      const auto next = next_value.find(spec.name);
      pieces.push_back(
          reshape(next == next_value.end() ? old_value(spec) : rewriter(next->second), {-1}));
    }
    return emit(to, Assign{}, {state(to, pack), concat(pieces, 0)}, {});
  };
  return Rewriter::run(graph, rule, states);
}

}  // namespace lockstep
