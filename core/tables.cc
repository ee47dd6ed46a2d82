#include "core/tables.h"

#include <algorithm>
#include <cmath>

#include "core/table_work.h"

namespace lockstep {

const char* name_of(TablePlacement placement) {
  if (placement == TablePlacement::kHost) return "in host memory";
  return placement == TablePlacement::kSharded ? "sharded by key" : "whole on each device";
}

TableShape shape_of(const TableLayout& table, const KeyPolicy& keys) {
  return {.grows = table.grows,
          .cached = table.placement == TablePlacement::kHost,
          .tracks_age = keys.evicts(),
          .shard = static_cast<uint32_t>(table.rank % table.shards()),
          .shards = static_cast<uint32_t>(table.shards()),
          .admit_after = static_cast<uint32_t>(keys.admit_after)};
}

int64_t TableLayout::row_bytes() const {
  int64_t bytes = 0;
  for (const StateSpec& state : states) bytes += state.type.dims[1] * size_of(state.type.dtype);
  return bytes;
}

int64_t cache_lines(const TableLayout& table, int64_t rows, double fraction) {
  // A step's rows and those of two prefetches stay, and must leave room for more.
  const int64_t least = 4 * table.step_keys;
  const auto wanted = static_cast<int64_t>(fraction * static_cast<double>(rows));
  return std::clamp<int64_t>(std::max(wanted, least), 1, std::max<int64_t>(2 * rows, 1));
}

int64_t exchange_room(int64_t keys) {
  return keys + keys / 32 + static_cast<int64_t>(4 * std::sqrt(static_cast<double>(keys))) + 1;
}

WaitingLimit waiting_limit(const KeyPolicy& keys, int64_t step_ids) {
  constexpr int64_t kPerRow = 2;
  // A new table must remember enough keys to see some of them again.
  constexpr int64_t kAtFirst = 1 << 21;
  // Trimming the waiting keys to half of the limit pauses training, so the limit lasts some steps.
  constexpr int64_t kFewestSteps = 16;
  if (keys.admit_after == 0) return {};
  if (keys.max_waiting_keys > 0) return {.least = keys.max_waiting_keys};
  const int64_t at_first =
      keys.max_rows > 0 ? std::min(kAtFirst, kPerRow * keys.max_rows) : kAtFirst;
  return {std::max(at_first, kFewestSteps * step_ids), kPerRow};
}

TableCapacity table_capacity(const TableLayout& table, int64_t rows) {
  const auto on_rank = [&](int64_t keys) {
    keys = ceil_div(keys, table.shards()) + table.step_keys;
    // A growing table has half of a growth step to spare, on average.
    return keys + keys / kTableGrowthDivisor / 2;
  };
  return {on_rank(rows + table.waiting.at(rows)), on_rank(rows)};
}

TableBytes table_bytes(const TableLayout& table, int64_t rows, const TableOptions& options) {
  constexpr int64_t kWord = sizeof(uint32_t);
  TableBytes bytes;
  if (table.grows) {
    const TableCapacity capacity = table_capacity(table, rows);
    rows = capacity.rows;
    bytes.device = capacity.entries * int64_t{sizeof(KeyEntry)} +
                   index_size_for(capacity.entries) * kWord +
                   (options.keys.evicts() ? rows * kWord : 0);
  } else {
    rows = ceil_div(rows, table.shards());
  }
  if (table.placement != TablePlacement::kHost) return {bytes.device + rows * table.row_bytes()};
  bytes.device += rows * kWord + cache_lines(table, rows, options.cache_fraction) *
                                     (table.row_bytes() + int64_t{sizeof(CacheLine)});
  bytes.host = rows * table.row_bytes();
  return bytes;
}

}  // namespace lockstep
