#include "core/graph.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "core/lists.h"

namespace lockstep {
namespace {

using namespace primitive;

uint64_t hash_of(const Node& node) {
  uint64_t hash = node.op.index();
  const auto mix = [&hash](uint64_t value) { hash = hash * 1000003 + value; };
  for (int input : node.inputs) mix(input);
  for (int64_t dim : node.type.dims) mix(dim);
  if (const auto* slice = node.as<Slice>()) mix(slice->begin);
  if (const auto* lookup = node.as<Lookup>()) mix(lookup->bags.front().column);
  if (const auto* state = node.as<State>()) mix(state->index);
  if (const auto* number = node.as<Constant>()) mix(std::hash<double>()(number->value));
  if (const auto* random = node.as<Random>()) mix(random->salt);
  if (const auto* size = node.as<BagSize>()) mix(size->column);
  if (const auto* output = node.as<Output>()) mix(std::hash<std::string>()(output->name));
  return hash;
}

// Whether the two have the same dims, apart from `axes`.
bool same_dims_except(const std::vector<int>& axes, Dims a, const Dims& b) {
  if (a.size() != b.size()) return false;
  for (int axis : axes) a.at(axis) = b.at(axis);
  return a == b;
}

// Each primitive's shape rule.
bool inputs_fit(const Graph& graph, const Node& node) {
  const TensorType& type = node.type;
  const auto input = [&](size_t i) -> const TensorType& { return graph[node.inputs.at(i)].type; };
  const auto all_inputs = [&](const auto& holds) {
    return std::ranges::all_of(node.inputs, [&](int id) { return holds(graph[id].type); });
  };
  return match(
      node.op,
      [&](const OneOf<Input, Constant, Iota, BagSize, Index> auto&) { return node.inputs.empty(); },
      [&](const State& op) { return type == graph.states().at(op.index).type; },
      [&](const Random&) { return node.inputs.empty() || input(0).elements() == 1; },
      [&](const OneOf<Reshape, Regroup, Transpose> auto&) {
        return input(0).elements() == type.elements() && input(0).dtype == type.dtype;
      },
      [&](const Slice& op) {
        return op.begin + type.dims.at(op.axis) <= input(0).dims.at(op.axis);
      },
      [&](const Broadcast&) {
        return std::ranges::equal(input(0).dims, type.dims,
                                  [](int64_t from, int64_t to) { return from == 1 || from == to; });
      },
      [&](const Concat& op) {
        int64_t size = 0;
        for (int piece : node.inputs) size += graph[piece].type.dims.at(op.axis);
        return size == type.dims.at(op.axis);
      },
      [&](const Map& op) {
        return std::ssize(node.inputs) == operand_count(op.op) &&
               all_inputs([&](const TensorType& x) {
                 return x.dims == type.dims && x.extent == type.extent;
               });
      },
      [&](const Reduce& op) { return same_dims_except(op.axes, input(0).dims, type.dims); },
      [&](const OneOf<Matmul, SliceMatmul> auto& op) {
        const int rows = type.rank() - 2;
        return input(0).dtype == input(1).dtype &&
               input(0).dims.at(op.transpose_a ? rows : rows + 1) ==
                   input(1).dims.at(op.transpose_b ? rows + 1 : rows);
      },
      [&](const Lookup& op) {
        return type.dims.at(1) == std::ssize(op.bags) * input(0).dims.at(1);
      },
      [&](const OneOf<CustomGradient, Output> auto&) { return input(0).dims == type.dims; },
      [&](const SecondResult&) {
        return graph[node.inputs.at(0)]
            .is<ListEntries, Attention, AttentionGradient, CandidateSoftmax>();
      },
      [&](const Stack&) {
        int64_t elements = 0;
        for (int piece : node.inputs) elements += graph[piece].type.elements();
        return elements == type.elements();
      },
      [&](const Gather&) {
        return input(0).dtype == DType::kF32 && input(0).dims.at(1) == type.dims.at(1) &&
               input(1).extent == type.extent;
      },
      [&](const SegmentReduce&) {
        return input(0).extent.is_list() && input(0).dims.at(1) == type.dims.at(1);
      },
      [&](const Attention& op) {
        return input(op.kProjections).elements() == 3 * type.elements() &&
               type.dims.at(1) % op.rule.heads == 0;
      },
      [&](const AttentionGradient& op) {
        return input(op.kProjections) == type && input(op.kGradient) == input(op.kResult);
      },
      [&](const OneOf<CandidateSoftmax, CandidateGradient> auto& op) {
        return input(op.kQueries).dtype == input(op.kKeys).dtype &&
               input(op.kQueries).dims.at(1) == input(op.kKeys).dims.at(1);
      },
      [&](const Communicate& op) {
        return op.collective.dtype == type.dtype &&
               op.collective.count <= std::min(input(0).elements(), type.elements());
      },
      [&](const ListEntries&) { return type.dtype == DType::kI64 && type.rank() == 1; },
      [&](const ScatterRows&) { return input(0).dims.at(1) % type.dims.at(1) == 0; },
      [&](const UpdateRows&) { return input(0).dims.at(1) % input(1).dims.at(1) == 0; },
      [&](const TableCall&) { return !type.batched(); },
      [&](const Assign&) { return input(0) == input(1); });
}

std::vector<int> written_states(const Node& node) {
  if (node.as<Assign>()) return {node.inputs.at(0)};
  if (const auto* update = node.as<UpdateRows>()) {
    return {node.inputs.begin() + 1, node.inputs.begin() + 1 + update->states};
  }
  return {};
}

// Only these take u32 words bit for bit; all others compute in floating point.
bool computes_with_words(const Graph& graph, const Node& node) {
  if (node.is<TableCall, Communicate, Lookup, ListEntries, ScatterRows, UpdateRows, Random, Gather,
              Attention, AttentionGradient, CandidateSoftmax, CandidateGradient>())
    return false;
  return std::ranges::any_of(node.inputs,
                             [&](int input) { return graph[input].type.dtype == DType::kU32; });
}

}  // namespace

// An effect that writes state also needs a rule in add_consensus, so that it waits for the commit.
bool Node::is_effect() const {
  return match(
      op, [](const OneOf<Assign, UpdateRows, Output> auto&) { return true; },
      [](const Communicate& collective) { return collective.ordered; },
      [&](const TableCall&) { return type.elements() == 0; },
      [](const OneOf<Input, State, Constant, Iota, Random, BagSize, Reshape, Regroup, Slice,
                     Transpose, Broadcast, Concat, Map, Reduce, Matmul, SliceMatmul, Lookup,
                     CustomGradient, ListEntries, SecondResult, Stack, ScatterRows, Index, Gather,
                     SegmentReduce, Attention, AttentionGradient, CandidateSoftmax,
                     CandidateGradient> auto&) { return false; });
}

Graph::Graph(BatchSchema schema, int64_t row_capacity, ListSizes list_sizes)
    : schema_(std::move(schema)), row_capacity_(row_capacity), list_sizes_(std::move(list_sizes)) {}

Graph Graph::empty_like() const {
  Graph empty(schema_, row_capacity_, list_sizes_);
  empty.lists_ = lists_;
  return empty;
}

int64_t Graph::capacity_of(Extent extent) const {
  return extent.is_rows() ? row_capacity_
                          : list_sizes_.capacity_of(lists_.at(extent.list()), row_capacity_);
}

Extent Graph::declare(const ListSpec& list) {
  return Extent::of_list(find_or_append(lists_, list));
}

int Graph::add(Primitive op, std::vector<int> inputs, TensorType type) {
  for (int input : inputs) expect(input >= 0 && input < size(), "an input is not in the graph");
  check_size(type);
  Node node{std::move(op), std::move(inputs), std::move(type), source_};
  const uint64_t hash = hash_of(node);
  for (auto [same, end] = by_hash_.equal_range(hash); same != end; ++same) {
    const Node& other = nodes_[same->second];
    if (other.inputs == node.inputs && other.type == node.type && other.op == node.op) {
      return same->second;
    }
  }
  by_hash_.emplace(hash, size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

int Graph::declare(const StateSpec& spec) {
  check_size(spec.type);
  const auto [entry, is_new] = state_of_name_.try_emplace(spec.name, states_.size());
  if (is_new) states_.push_back(spec);
  if (const TensorType& known = states_[entry->second].type; known != spec.type) {
    throw InputError("{} is used both as {} and as {}", spec.name, to_string(known),
                     to_string(spec.type));
  }
  return entry->second;
}

std::vector<bool> Graph::ancestors_of(const std::vector<int>& ends) const {
  std::vector<bool> leads(size());
  for (int end : ends) leads[end] = true;
  for (int id = size() - 1; id >= 0; --id) {
    if (!leads[id]) continue;
    for (int input : nodes_[id].inputs) leads[input] = true;
  }
  return leads;
}

std::vector<bool> Graph::live_nodes() const {
  std::vector<int> effects;
  for (int id = 0; id < size(); ++id) {
    if (nodes_[id].is_effect()) effects.push_back(id);
  }
  return ancestors_of(effects);
}

void check_size(const TensorType& type) {
  constexpr int kSizeBits = 44;
  int64_t room = int64_t{1} << kSizeBits;
  for (int64_t dim : type.dims) room /= std::max<int64_t>(dim, 1);
  if (room > 0) return;
  throw InputError(
      "{} has over 2^{} elements, which is the limit; make the model or the batch smaller",
      to_string(type), kSizeBits);
}

void verify(const Graph& graph) {
  std::set<int> written;
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!inputs_fit(graph, node)) {
      throw_bug(fmt::format("node {} of '{}' has inputs that do not fit it", id, node.source));
    }
    if (computes_with_words(graph, node)) {
      throw_bug(fmt::format("node {} of '{}' would round a table's keys or rows", id, node.source));
    }
    for (int state : written_states(node)) {
      if (!graph[state].as<State>() || !written.insert(state).second) {
        throw_bug(fmt::format("'{}' writes what is not a state, or a state twice", node.source));
      }
    }
  }
}

}  // namespace lockstep
