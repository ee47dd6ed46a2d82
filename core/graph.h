#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/batch.h"
#include "core/batch_lists.h"
#include "core/primitives.h"
#include "core/state_spec.h"
#include "core/visit.h"

namespace lockstep {

// One operation and the value that it gives. A node's id is its place in the Graph.
struct Node {
  Primitive op;
  std::vector<int> inputs;
  TensorType type;
  // The layer or imported op that it came from.
  std::string source;

  template <typename Op>
  const Op* as() const {
    return std::get_if<Op>(&op);
  }
  template <typename... Ops>
  bool is() const {
    return (std::holds_alternative<Ops>(op) || ...);
  }
  // Whether it writes state or an output, or other ranks wait for it. A node that leads to no
  // effect is dead.
  bool is_effect() const;
};

// One step in SSA form. Nodes are only appended, and refer to earlier ones.
class Graph {
 public:
  Graph(BatchSchema schema, int64_t row_capacity, ListSizes list_sizes = {});

  // With the same batch and lists, and no nodes or states.
  Graph empty_like() const;

  const BatchSchema& schema() const { return schema_; }
  int64_t row_capacity() const { return row_capacity_; }
  const std::vector<ListSpec>& lists() const { return lists_; }
  const ListSizes& list_sizes() const { return list_sizes_; }
  // Of rows, or of a list.
  int64_t capacity_of(Extent extent) const;
  const std::vector<StateSpec>& states() const { return states_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  // The reference stays valid as nodes are added.
  const Node& operator[](int id) const { return nodes_.at(id); }

  // Of a State node.
  const StateSpec& spec_of(int id) const {
    return states_[nodes_[id].as<primitive::State>()->index];
  }

  // Returns the id of an equal node if there is one.
  int add(Primitive op, std::vector<int> inputs, TensorType type);
  // Returns the state's index. A name is declared with one type only.
  int declare(const StateSpec& spec);
  // Equal lists are one.
  Extent declare(const ListSpec& list);
  // Names the source of the nodes that follow.
  void set_source(std::string source) { source_ = std::move(source); }
  const std::string& source() const { return source_; }

  // Whether the program is written for one rank's batch, and brings its own collectives. Passes do
  // not copy this.
  bool for_one_rank() const { return for_one_rank_; }
  void set_for_one_rank() { for_one_rank_ = true; }

  // For each node, whether it is one of `ends` or leads to one.
  std::vector<bool> ancestors_of(const std::vector<int>& ends) const;
  // For each node, whether an effect needs it.
  std::vector<bool> live_nodes() const;

 private:
  BatchSchema schema_;
  int64_t row_capacity_;
  ListSizes list_sizes_;
  std::vector<ListSpec> lists_;
  std::deque<Node> nodes_;
  std::vector<StateSpec> states_;
  std::unordered_multimap<uint64_t, int> by_hash_;
  std::unordered_map<std::string, int> state_of_name_;
  std::string source_;
  bool for_one_rank_ = false;
};

// Throws InputError for a type with so many elements that sizes could overflow. A Graph checks
// every node and state with it.
void check_size(const TensorType& type);

// Throws a bug if a node's inputs do not fit its primitive, or a state is written twice.
void verify(const Graph& graph);

}  // namespace lockstep
