#include "runtime/tables/sweep.h"

#include <algorithm>
#include <utility>

#include "devices/tables/shared.h"

namespace lockstep {
namespace {

__extension__ using Seniority = unsigned __int128;
constexpr int kSeniorityBits = 128;

// The cap evicts the lowest first: by the step that last saw it, and then by part and key.
Seniority seniority_of(const KeyEntry& entry) {
  return (Seniority{entry.last_step} << 16 | tables::part_of(entry)) << 64 | tables::key_of(entry);
}

// One step may bring more keys than may wait. Those nearest to admission then stay, of any part.
Seniority waiting_seniority_of(const KeyEntry& entry) {
  const Seniority high = Seniority{entry.last_step} << 16 | (entry.state & KeyEntry::kCountMask);
  return (high << 64 | tables::key_of(entry)) << 16 | tables::part_of(entry);
}

bool is_trained(const KeyEntry& entry) { return (entry.state & KeyEntry::kTrained) != 0; }
bool is_waiting(const KeyEntry& entry) { return tables::waits(entry.state); }

// `keeps` gets each entry and its number.
template <typename Keeps>
void keep_if(Table& table, const Keeps& keeps) {
  TableCounters counters = table.counters();
  counters.entries = counters.trained_rows = counters.waiting_keys = 0;
  int64_t number = 0;
  table.read_entries([&](std::span<const KeyEntry> chunk) {
    std::vector<KeyEntry> kept;
    std::vector<uint32_t> freed;
    for (const KeyEntry& entry : chunk) {
      if (keeps(entry, number++) && (entry.state & KeyEntry::kCountMask) > 0) {
        kept.push_back(entry);
        counters.trained_rows += is_trained(entry) ? 1 : 0;
        counters.waiting_keys += is_waiting(entry) ? 1 : 0;
      } else if (entry.row != kNone) {
        freed.push_back(entry.row);
      }
    }
    table.write_entries(counters.entries, kept);
    table.write_free_rows(counters.free_rows, freed);
    counters.entries += kept.size();
    counters.free_rows += static_cast<int32_t>(freed.size());
  });
  table.set_counters(counters);
  if (counters.entries < number) table.reindex();
}

void sweep_periodically(Table& table, const KeyPolicy& policy, int64_t step) {
  std::vector<float> shows;
  if (table.layout().counted_columns > 0)
    shows = table.decay_counts(static_cast<float>(policy.count_decay));
  keep_if(table, [&](const KeyEntry& entry, int64_t number) {
    const uint32_t idle_steps = static_cast<uint32_t>(step - 1) - entry.last_step;
    if (policy.max_idle_steps > 0 && idle_steps >= policy.max_idle_steps) return false;
    return shows.empty() || !is_trained(entry) || shows[number] >= policy.min_shows;
  });
  TableCounters counters = table.counters();
  counters.swept_at = step;
  table.set_counters(counters);
}

// The seniority that exactly `count` of the entries that `competes` picks reach, over all shards.
template <typename Competes>
Seniority least_of_newest(Table& table, int64_t count, const HostGroup& shards,
                          const Competes& competes, Seniority (*seniority)(const KeyEntry&)) {
  std::vector<Seniority> own;
  table.read_entries([&](std::span<const KeyEntry> chunk) {
    for (const KeyEntry& entry : chunk) {
      if (competes(entry)) own.push_back(seniority(entry));
    }
  });
  // It is found a byte at a time. `own` keeps those that match it so far.
  Seniority bound = 0;
  for (int shift = kSeniorityBits - 8; shift >= 0; shift -= 8) {
    const auto byte_of = [shift](Seniority value) { return static_cast<uint8_t>(value >> shift); };
    std::vector<int64_t> counts(256);
    for (const Seniority value : own) ++counts[byte_of(value)];
    counts = shards.sums(counts);
    int byte = 255;
    for (; counts[byte] < count; --byte) count -= counts[byte];
    bound |= static_cast<Seniority>(byte) << shift;
    std::erase_if(own, [&](Seniority value) { return byte_of(value) != byte; });
  }
  return bound;
}

// Keys that wait for a row go too, if they are older than all that keep one.
void keep_newest_rows(Table& table, int64_t rows, const HostGroup& shards) {
  const Seniority bound = least_of_newest(table, rows, shards, is_trained, seniority_of);
  keep_if(table,
          [&](const KeyEntry& entry, int64_t /*number*/) { return seniority_of(entry) >= bound; });
}

void keep_newest_waiting(Table& table, int64_t keys, const HostGroup& shards) {
  const Seniority bound = least_of_newest(table, keys, shards, is_waiting, waiting_seniority_of);
  keep_if(table, [&](const KeyEntry& entry, int64_t /*number*/) {
    return is_trained(entry) || waiting_seniority_of(entry) >= bound;
  });
}

}  // namespace

void evict_rows(Table& table, std::span<const uint32_t> rows) {
  keep_if(table, [&](const KeyEntry& entry, int64_t /*number*/) {
    return !std::ranges::binary_search(rows, entry.row);
  });
}

void mark_all_seen(Table& table, int64_t step) {
  int64_t first = 0;
  table.read_entries([&](std::span<const KeyEntry> chunk) {
    std::vector<KeyEntry> marked(chunk.begin(), chunk.end());
    for (KeyEntry& entry : marked) entry.last_step = static_cast<uint32_t>(step);
    table.write_entries(std::exchange(first, first + std::ssize(marked)), marked);
  });
}

void sweep(Table& table, const KeyPolicy& policy, const WaitingLimit& waiting, int64_t step,
           const HostGroup& shards) {
  if (policy.sweep_steps > 0 && step % policy.sweep_steps == 0 &&
      table.counters().swept_at != step) {
    sweep_periodically(table, policy, step);
  }
  if (policy.max_rows > 0 && shards.sum(table.counters().trained_rows) > policy.max_rows) {
    // A tenth goes, so that this is not needed again at once.
    keep_newest_rows(table, policy.max_rows - policy.max_rows / 10, shards);
  }
  if (waiting.least == 0) return;
  const int64_t limit = waiting.at(shards.sum(table.counters().trained_rows));
  if (shards.sum(table.counters().waiting_keys) > limit) {
    keep_newest_waiting(table, limit - limit / 2, shards);
  }
}

}  // namespace lockstep
