#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "comm/host_group.h"
#include "compiler/pipeline/compile.h"
#include "runtime/state_memory.h"
#include "runtime/tables/tables.h"

namespace lockstep {

// A logical tensor: a whole state, or one of the tables that it stacks.
struct StateView {
  std::string name;
  TensorType type;
  StateRole role = StateRole::kParameter;
  std::byte* data = nullptr;
  // If it is sharded: each rank holds a run of this many bytes, and `data` is this rank's.
  int64_t shard_bytes = 0;
  // If it is another rank's own: that rank.
  int holder = -1;
  // It is a managed table's, and has no `data`.
  bool managed = false;
};

// One rank's parameters, optimizer slots, metrics and counters, as the logical tensors that files
// hold. runtime/gathered_state.h reads those of all ranks.
class State {
 public:
  explicit State(const HostGroup& group) : group_(group), memory_(group.device()), tables_(group) {}

  const HostGroup& group() const { return group_; }
  StateMemory& memory() { return memory_; }
  // A plan's tables are declared here before its states are.
  Tables& tables() { return tables_; }

  // Allocates those that are new, and gives them their initializers' values.
  void declare(const std::vector<StateSpec>& specs, const CompileOptions& options);
  // From now on, each rank has states and values of its own.
  void let_ranks_differ() { ranks_differ_ = group_.size() > 1; }
  bool ranks_differ() const { return ranks_differ_; }

  // For each further name that a model file gives a parameter, its first.
  std::map<std::string, std::string>& aliases() { return aliases_; }

  // Sorted by name. Tables that grow are among them only while the tables' listing is open.
  std::vector<StateView> views() const;
  // These block, and no step may be in flight. `offset` is in bytes of the whole tensor. Of a
  // sharded one, each rank writes what it keeps, and only a GatheredState can read it.
  void read(const StateView& view, int64_t offset, std::span<std::byte> to);
  void write(const StateView& view, int64_t offset, std::span<const std::byte> from);

 private:
  HostGroup group_;
  StateMemory memory_;
  Tables tables_;
  std::map<std::string, std::string> aliases_;
  bool ranks_differ_ = false;
};

}  // namespace lockstep
