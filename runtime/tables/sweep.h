#pragma once

#include "comm/host_group.h"
#include "runtime/tables/table.h"

namespace lockstep {

// Decays counts and evicts keys, as far as the policy asks for that before this step. What it does
// depends on the keys alone, not on where they are. `shards` hold the table's other keys.
void sweep(Table& table, const KeyPolicy& policy, const WaitingLimit& waiting, int64_t step,
           const HostGroup& shards);

// Evicts the keys of these rows, which are sorted.
void evict_rows(Table& table, std::span<const uint32_t> rows);
void mark_all_seen(Table& table, int64_t step);

}  // namespace lockstep
