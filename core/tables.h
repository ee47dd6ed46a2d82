// Where an embedding table lives, and what happens to the keys of one that grows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/state_spec.h"

namespace lockstep {

// For what is sized before any batch is seen.
inline constexpr int64_t kAssumedIdsInBag = 4;

enum class TablePlacement : uint8_t { kReplicated, kSharded, kHost };

// For example "sharded by key".
const char* name_of(TablePlacement placement);

// A zero turns each of these off.
struct KeyPolicy {
  // A key gets its row once earlier steps have seen it this often.
  int64_t admit_after = 0;
  int64_t max_idle_steps = 0;
  int64_t max_rows = 0;
  // Each periodic sweep multiplies the show and click counts by `count_decay`, and evicts the keys
  // that then have fewer than `min_shows` shows.
  double count_decay = 1;
  double min_shows = 0;
  int64_t sweep_steps = 0;
  // Without it, the limit follows the table's size.
  int64_t max_waiting_keys = 0;

  bool evicts() const { return sweep_steps > 0 || max_rows > 0 || admit_after > 0; }
};

// How many keys may wait for admission, over all shards.
struct WaitingLimit {
  int64_t least = 0;
  int64_t per_row = 0;

  int64_t at(int64_t rows) const { return std::max(least, per_row * rows); }
};

// For a table that a step of all ranks brings about `step_ids` ids.
WaitingLimit waiting_limit(const KeyPolicy& keys, int64_t step_ids);

struct TableOptions {
  // By default, each table gets the fastest that fits.
  std::optional<TablePlacement> placement;
  KeyPolicy keys;
  // Of a step of all ranks.
  int64_t batch_rows = 0;
  // The keys that a growing table is planned for.
  int64_t expected_rows = 0;
  // Of a table in host memory, the share of rows that its cache holds.
  double cache_fraction = 0.1;
  // What a rank's tables may take. They are the same on all ranks.
  int64_t device_bytes = INT64_MAX;
  int64_t host_bytes = INT64_MAX;
  // The job's own limit on the first, whatever is free.
  int64_t allowed_device_bytes = INT64_MAX;

  struct Settled {
    TablePlacement placement = TablePlacement::kReplicated;
    // The distinct keys that one rank can send another in a step, or 0 for a first guess.
    int64_t exchange_keys = 0;
  };
  // By name, the tables that are already in memory.
  std::map<std::string, Settled> settled;
};

struct TableBytes {
  int64_t device = 0;
  int64_t host = 0;
};

struct TableLayout {
  // The weights, and then the optimizer's states. If the table grows, each part has one row here.
  std::vector<StateSpec> states;
  bool grows = false;
  TablePlacement placement = TablePlacement::kReplicated;
  std::string reason;
  int rank = 0;
  int ranks = 1;
  // The leading columns that count shows and clicks.
  int counted_columns = 0;
  // The most keys that a step brings to this rank, and from one rank.
  int64_t step_keys = 0;
  int64_t exchange_keys = 0;
  // Zero unless the step trains it, and keys wait for admission.
  WaitingLimit waiting;
  // The rows that it is planned for, and what a rank then takes.
  int64_t planned_rows = 0;
  TableBytes bytes;

  const std::string& name() const { return states.front().name; }
  // A table that is not managed is held in ordinary states.
  bool is_managed() const { return grows || placement != TablePlacement::kReplicated; }
  // Each key belongs to one of this many ranks.
  int shards() const { return placement == TablePlacement::kReplicated ? 1 : ranks; }
  int64_t row_bytes() const;
};

struct TableCapacity {
  int64_t entries = 0;
  int64_t rows = 0;
};

// What a rank allocates, if a table that grows has `rows` rows over all shards.
TableCapacity table_capacity(const TableLayout& table, int64_t rows);
// What a rank takes for `rows` rows over all shards.
TableBytes table_bytes(const TableLayout& table, int64_t rows, const TableOptions& options);
// The memory that tables may take. The rest is for the dense model, the step, and saving a table
// that has filled up.
constexpr int64_t share_for_tables(int64_t free_bytes) {
  constexpr int64_t kUsualNeeds = int64_t{256} << 20;
  return std::min(free_bytes / 20 * 19, free_bytes - std::min(kUsualNeeds, free_bytes / 2));
}
// Room for exchanges in which a rank sends another about that many keys, with some for chance.
int64_t exchange_room(int64_t keys);
// The lines of a cache in front of this rank's `rows` rows.
int64_t cache_lines(const TableLayout& table, int64_t rows, double fraction);

// The states by which a plan reaches a managed table: its TableMemory, and a state's rows or cache.
inline std::string table_header_state(const TableLayout& table) { return table.name() + "#index"; }
inline std::string table_rows_state(const StateSpec& state) { return state.name + "#rows"; }

}  // namespace lockstep
