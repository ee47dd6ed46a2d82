// A managed table as the logical tensors of a model or a checkpoint, which know nothing of ranks,
// rows' numbers or caches. docs/tables.md lists them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "comm/host_group.h"
#include "devices/tables/shared.h"
#include "runtime/tables/table.h"
#include "store/safetensors.h"

namespace lockstep {

struct TableTensor {
  enum class Field : uint8_t { kValues, kKeys, kLastSteps, kCounts, kSweptAt };

  std::string name;
  TensorType type;
  StateRole role = StateRole::kParameter;
  Field field = Field::kValues;
  int state = 0;
  // Its first row, among those of all shards in their saved order.
  int64_t first = 0;
};

// Twice the part, and 1 more for a key that waits for its row.
inline uint32_t section_of(const KeyEntry& entry) {
  return 2 * tables::part_of(entry) + ((entry.state & KeyEntry::kTrained) == 0 ? 1 : 0);
}

// The tensors of one section of a table that grows. The first has the keys.
std::vector<TableTensor> section_tensors(const TableLayout& table, int64_t section, int64_t first,
                                         int64_t count);
TableTensor swept_at_tensor(const TableLayout& table);
// A table that stacks none is its own one part.
std::vector<StatePart> parts_of(const StateSpec& spec);
std::string part_name(const StateSpec& spec, int64_t part);

// A table's keys in their saved order: by part, those with rows first, and then by key.
class KeyListing {
 public:
  // All shards make one. A fixed table's takes nothing to make.
  KeyListing(Table& table, const HostGroup& shards);

  const std::vector<TableTensor>& tensors() const { return tensors_; }
  // The tensor's rows from `begin` to `end`, with zeros for those of other shards.
  void read(const TableTensor& tensor, int64_t begin, int64_t end,
            std::span<std::byte> bytes) const;

 private:
  void list_keys(const HostGroup& shards);
  void find_positions(const HostGroup& shards);
  int64_t position_of(int64_t entry) const {
    return positions_.empty() ? entry : positions_[entry];
  }

  Table& table_;
  std::unique_ptr<KeyEntry[]> sorted_;
  std::span<const KeyEntry> entries_;
  // Each entry's place among those of all shards, if there are several.
  std::vector<int64_t> positions_;
  std::vector<TableTensor> tensors_;
};

}  // namespace lockstep
