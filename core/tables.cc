#include "core/tables.h"

#include <algorithm>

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
  const int64_t least = 4 * std::max(table.step_keys, table.prefetched_keys);
  const auto wanted = static_cast<int64_t>(fraction * static_cast<double>(rows));
  return std::clamp<int64_t>(std::max(wanted, least), 1, std::max<int64_t>(2 * rows, 1));
}

TableBytes table_bytes(const TableLayout& table, int64_t rows, const TableOptions& options) {
  constexpr int64_t kWord = sizeof(uint32_t);
  rows = ceil_div(rows, table.shards());
  TableBytes bytes;
  if (table.grows) {
    rows += table.step_keys;
    rows += rows / kTableGrowthDivisor / 2;
    bytes.device = rows * (int64_t{sizeof(KeyEntry)} + (options.keys.evicts() ? kWord : 0)) +
                   index_size_for(rows) * kWord;
  }
  if (table.placement != TablePlacement::kHost) return {bytes.device + rows * table.row_bytes()};
  bytes.device += rows * kWord + cache_lines(table, rows, options.cache_fraction) *
                                     (table.row_bytes() + int64_t{sizeof(CacheLine)});
  bytes.host = rows * table.row_bytes();
  return bytes;
}

}  // namespace lockstep
