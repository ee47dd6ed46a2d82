// Applies published deltas to a state that only predicts, in place.
#pragma once

#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include "runtime/state.h"
#include "store/tensor_file.h"

namespace lockstep {

class StatePatcher {
 public:
  // One tensor's changes, in host memory.
  struct Change {
    std::string name;
    std::vector<std::byte> values;
    // Otherwise `values` is all of it.
    bool is_partial = false;
    std::vector<uint32_t> rows;
    std::vector<KeyRecord> keys;
    std::vector<KeyRecord> removed;
  };
  using Patch = std::vector<Change>;

  // `state` is one rank's that holds the whole model, and must outlive it.
  explicit StatePatcher(State& state);

  // Throws InputError for a delta that does not fit. Steps may run meanwhile.
  Patch read(const TensorFile& delta) const;
  // No step may be in flight during these three. If this throws RecurringError, for want of
  // memory, the model is as it was.
  void reserve(const Patch& patch);
  // After `reserve`.
  void apply(const Patch& patch);
  // How many of the keys one of growing_tables() lacks.
  int64_t count_unknown(const std::string& table, std::span<const uint64_t> keys);
  std::vector<std::string> growing_tables() const;

 private:
  struct Target {
    StateView view;
    // Null unless it is a part of a managed table.
    Table* table = nullptr;
    uint32_t part = 0;
    int64_t first_row = 0;
    bool grows = false;
  };

  static Change read_change(const TensorFile& delta, const std::string& name, const Target& target);
  void apply_keys(const Change& change, Table& table);

  State& state_;
  std::map<std::string, Target> targets_;
  // The rows of removed keys. They hold zeros, as an unknown key reads, until there are enough to
  // be worth a pass over the table.
  std::map<Table*, std::unordered_set<uint32_t>> dead_rows_;
};

}  // namespace lockstep
