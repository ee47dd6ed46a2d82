// From keys to rows: the index of a table that grows.
#pragma once

#include "devices/tables/shared.h"

namespace lockstep::tables {

LOCKSTEP_INLINE bool holds(const KeyEntry& entry, const KeyRecord& record) {
  return key_of(entry) == record.key && part_of(entry) == record.part;
}

// Prefetches the hash slot of a record far after number i, and the entries that a nearer record may
// probe.
LOCKSTEP_INLINE void prefetch_probes(const TableMemory& table, const KeyRecord* records, uint32_t i,
                                     uint32_t count) {
  constexpr int kUsualProbes = 4;
  if (kAhead == 0 || i + 2 * kAhead >= count) return;
  const KeyRecord& far = records[i + 2 * kAhead];
  prefetch(table.index + first_slot(far.key, far.part, table.index_size));
  const KeyRecord& near = records[i + kAhead];
  uint32_t slot = first_slot(near.key, near.part, table.index_size);
  for (int probe = 0; probe < kUsualProbes && table.index[slot] < kFlag; ++probe) {
    prefetch(table.entries + table.index[slot]);
    slot = next_slot(slot, table.index_size);
  }
}

// kNone unless the key is trained.
LOCKSTEP_INLINE uint32_t find_entry(const TableMemory& table, const KeyRecord& record) {
  for (uint32_t slot = first_slot(record.key, record.part, table.index_size);
       table.index[slot] != kNone; slot = next_slot(slot, table.index_size)) {
    const uint32_t number = table.index[slot];
    const KeyEntry& entry = table.entries[number];
    if (holds(entry, record)) return (entry.state & KeyEntry::kTrained) != 0 ? number : kNone;
  }
  return kNone;
}

LOCKSTEP_INLINE uint32_t find_row(const TableMemory& table, const KeyRecord& record,
                                  const TableShape& shape) {
  if (record.part == kNone || owner_of(record.key, shape) != shape.shard) return kNone;
  if (!shape.grows) return static_cast<uint32_t>(record.key) / shape.shards;
  const uint32_t number = find_entry(table, record);
  return number == kNone ? kNone : table.entries[number].row;
}

template <typename Phases>
void run(Phases& phases, const Find& op, const Call& call) {
  const TableMemory* table = call.table();
  const KeyRecord* records = call.input<KeyRecord>(op.kRecords);
  const uint32_t count = call.inputs<KeyRecord>(op.kRecords);
  const TableShape shape = call.shape();
  auto* rows = call.result<uint32_t>();
  phases.each(count, [=] LOCKSTEP_ITEM(uint32_t i) {
    if (shape.grows) prefetch_probes(*table, records, i, count);
    rows[i] = find_row(*table, records[i], shape);
  });
}

// The result of Recall, for `count` records.
struct Recalled {
  Recalled(uint32_t* words, uint32_t count)
      : rows(words),
        entries(rows + count),
        unknown(entries + count),
        unknown_count(unknown + count) {}

  LOCKSTEP_INLINE bool knows(uint32_t i) const { return rows[i] != kFlag; }

  // kFlag for the records that `unknown` lists.
  uint32_t* rows;
  uint32_t* entries;
  uint32_t* unknown;
  uint32_t* unknown_count;
};

template <typename Phases>
void run(Phases& phases, const Recall& op, const Call& call) {
  const TableMemory* table = call.table();
  const KeyRecord* records = call.input<KeyRecord>(op.kRecords);
  const uint32_t count = call.inputs<KeyRecord>(op.kRecords);
  const Recalled recalled(call.result<uint32_t>(), count);
  phases.each(1, [=] LOCKSTEP_ITEM(uint32_t) { *recalled.unknown_count = 0; });
  phases.each(count, [=] LOCKSTEP_ITEM(uint32_t i) {
    prefetch_probes(*table, records, i, count);
    const KeyRecord record = records[i];
    const uint32_t number = record.part == kNone ? kNone : find_entry(*table, record);
    const bool is_unknown = number == kNone && record.part != kNone;
    recalled.rows[i] = is_unknown ? kFlag : number == kNone ? kNone : table->entries[number].row;
    recalled.entries[i] = number;
    if (is_unknown) recalled.unknown[fetch_add(recalled.unknown_count, 1U)] = i;
  });
}

// The key's slot. If it is new, the slot holds the flagged number of one of its records.
LOCKSTEP_INLINE uint32_t claim_slot(const TableMemory& table, const KeyRecord* records,
                                    uint32_t i) {
  const KeyRecord record = records[i];
  for (uint32_t slot = first_slot(record.key, record.part, table.index_size);;
       slot = next_slot(slot, table.index_size)) {
    uint32_t found = table.index[slot];
    if (found == kNone) found = swap_if(table.index + slot, kNone, kFlag | i);
    if (found == kNone) return slot;
    if (found < kFlag) {
      if (holds(table.entries[found], record)) return slot;
    } else if (const KeyRecord& other = records[found - kFlag];
               other.key == record.key && other.part == record.part) {
      return slot;
    }
  }
}

LOCKSTEP_INLINE uint32_t take_row(TableMemory& table) {
  const int32_t free = table.counters.free_rows > 0 ? fetch_add(&table.counters.free_rows, -1) : 0;
  return free > 0 ? table.free_list[free - 1] : fetch_add(&table.counters.rows, 1U);
}

LOCKSTEP_INLINE bool lacks_room(const TableMemory& table, uint64_t keys) {
  const TableCounters& used = table.counters;
  return used.entries + keys > table.entry_capacity ||
         used.rows - used.free_rows + keys > table.row_capacity;
}

// `entries` gets each unknown key's entry, flagged if its row needs first values. If there is such
// a key and all the records would not fit as new ones, it sets `full` and does nothing.
template <typename Phases>
void run(Phases& phases, const Insert& op, const Call& call) {
  TableMemory* table = call.table();
  const KeyRecord* records = call.input<KeyRecord>(op.kRecords);
  const uint32_t count = call.inputs<KeyRecord>(op.kRecords);
  const TableShape shape = call.shape();
  auto* rows = call.result<uint32_t>();
  uint32_t* entries = rows + count;
  uint32_t* slots = rows;
  const Recalled recalled(call.input<uint32_t>(op.kRecalled), count);
  phases.some(recalled.unknown_count, 1, [=] LOCKSTEP_ITEM(uint32_t item, uint32_t) {
    if (item == 0) table->counters.full = lacks_room(*table, count) ? 1 : 0;
    const uint32_t i = recalled.unknown[item];
    prefetch_probes(*table, records, i, count);
    slots[i] = lacks_room(*table, count) ? kNone : claim_slot(*table, records, i);
    entries[i] = slots[i] == kNone ? kNone : table->index[slots[i]];
    // A stale read of a slot that has just been claimed.
    if (slots[i] != kNone && entries[i] == kNone)
      entries[i] = fetch_add(table->index + slots[i], 0U);
  });
  phases.some(recalled.unknown_count, 1, [=] LOCKSTEP_ITEM(uint32_t item, uint32_t) {
    const uint32_t i = recalled.unknown[item];
    if (entries[i] == (kFlag | i)) {
      const uint32_t number = table->index[slots[i]] = fetch_add(&table->counters.entries, 1U);
      table->entries[number] = {static_cast<uint32_t>(records[i].key),
                                static_cast<uint32_t>(records[i].key >> 32),
                                shape.admit_after == 0 ? take_row(*table) : kNone, 0,
                                records[i].part << KeyEntry::kPartShift};
    } else if (entries[i] < kFlag) {
      KeyEntry& entry = table->entries[entries[i]];
      if (entry.row == kNone && (entry.state & KeyEntry::kCountMask) >= shape.admit_after &&
          swap_if(&entry.row, kNone, kFlag) == kNone) {
        entry.row = take_row(*table);
      }
    }
  });
  phases.some(recalled.unknown_count, 1, [=] LOCKSTEP_ITEM(uint32_t item, uint32_t) {
    if (item == 0 && table->counters.free_rows < 0) table->counters.free_rows = 0;
    const uint32_t i = recalled.unknown[item];
    if (slots[i] == kNone) return;
    const uint32_t number = entries[i] < kFlag ? entries[i] : table->index[slots[i]];
    const KeyEntry& entry = table->entries[number];
    rows[i] = entry.row;
    entries[i] = (entry.state & KeyEntry::kTrained) == 0 ? kFlag | number : number;
  });
  if (!shape.cached) return;
  phases.each(count, [=] LOCKSTEP_ITEM(uint32_t i) {
    if (recalled.knows(i)) rows[i] = recalled.rows[i];
  });
}

// Repeats of a key write the same values.
template <typename Phases>
void give_first_values(Phases& phases, const TableMemory* table, const uint32_t* rows,
                       const uint32_t* entries, Recalled recalled, uint32_t counted_columns) {
  constexpr uint32_t kLanes = Phases::kFewLanes;
  phases.some(recalled.unknown_count, kLanes, [=] LOCKSTEP_ITEM(uint32_t item, uint32_t lane) {
    const uint32_t i = recalled.unknown[item];
    if (entries[i] < kFlag || rows[i] == kNone) return;
    const KeyEntry entry = table->entries[entries[i] - kFlag];
    for (int state = 0; state < table->state_count; ++state) {
      const TableState stored = table->states[state];
      float* values = values_of(*table, state, rows[i]);
      for (uint32_t j = lane; j < stored.width; j += kLanes) {
        const bool counts = state == 0 && j < counted_columns;
        values[j] =
            counts ? 0 : first_value(stored, uint64_t{part_of(entry)} << 32, key_of(entry), j);
      }
    }
  });
}

// What a step that commits does to its keys.
template <typename Phases>
void run(Phases& phases, const CountKeys& op, const Call& call) {
  TableMemory* table = call.table();
  const KeyRecord* records = call.input<KeyRecord>(op.kRecords);
  const uint32_t count = call.inputs<KeyRecord>(op.kRecords);
  const TableShape shape = call.shape();
  const uint32_t* entries = call.input<uint32_t>(op.kInserted) + count;
  const int64_t* step = call.input<int64_t>(op.kStep);
  const float* condition = call.input<float>(op.kCondition);
  const Recalled recalled(call.input<uint32_t>(op.kRecalled), count);
  if (shape.tracks_age) {
    phases.each(count, [=] LOCKSTEP_ITEM(uint32_t i) {
      const uint32_t number = recalled.knows(i) ? recalled.entries[i] : entries[i];
      if (*condition != 0 && number != kNone)
        table->entries[number & ~kFlag].last_step = static_cast<uint32_t>(*step);
    });
  }
  phases.some(recalled.unknown_count, 1, [=] LOCKSTEP_ITEM(uint32_t item, uint32_t) {
    const uint32_t i = recalled.unknown[item];
    if (*condition == 0 || entries[i] == kNone || entries[i] < kFlag) return;
    KeyEntry& entry = table->entries[entries[i] - kFlag];
    const uint32_t enough = shape.admit_after > 0 ? shape.admit_after : 1;
    for (uint32_t old = entry.state;;) {
      const uint32_t seen = (old & KeyEntry::kCountMask) + records[i].count;
      const uint32_t next = (old & ~KeyEntry::kCountMask) | (seen < enough ? seen : enough) |
                            (entry.row != kNone ? KeyEntry::kTrained : 0);
      if (next == old) return;
      const uint32_t found = swap_if(&entry.state, old, next);
      if (found == old) {
        if (((old ^ next) & KeyEntry::kTrained) != 0) fetch_add(&table->counters.trained_rows, 1U);
        // Adding all ones takes one away.
        if (waits(old) != waits(next))
          fetch_add(&table->counters.waiting_keys, waits(next) ? 1U : ~0U);
        return;
      }
      old = found;
    }
  });
}

// The index has the entries before `first` when it starts.
template <typename Phases>
void run(Phases& phases, const Reindex& op, const Call& call) {
  const TableMemory* table = call.table();
  const uint32_t count = op.entries;
  const uint32_t first = op.first;
  phases.each(count - first, [=] LOCKSTEP_ITEM(uint32_t item) {
    const uint32_t i = first + item;
    if (kAhead > 0 && i + 2 * kAhead < count) {
      const KeyEntry& far = table->entries[i + 2 * kAhead];
      prefetch(table->index + first_slot(key_of(far), part_of(far), table->index_size));
    }
    const KeyEntry& entry = table->entries[i];
    uint32_t slot = first_slot(key_of(entry), part_of(entry), table->index_size);
    while (swap_if(table->index + slot, kNone, i) != kNone)
      slot = next_slot(slot, table->index_size);
  });
}

}  // namespace lockstep::tables
