// From a batch to the distinct keys that each owner is sent.
#pragma once

#include <algorithm>

#include "devices/tables/shared.h"

namespace lockstep::tables {

LOCKSTEP_INLINE KeyRecord record_of(const BagSource& bag, const uint32_t* words, bool grows) {
  const uint64_t id = grows ? uint64_t{words[1]} << 32 | words[0] : words[0];
  if (bag.padding_id >= 0 && id == static_cast<uint64_t>(bag.padding_id)) {
    if (bag.trains_padding && !grows) return {bag.first_row + id, 0, 0};
    return {0, kNone, 0};
  }
  if (grows) return {id, static_cast<uint32_t>(bag.first_row), 1};
  return {bag.first_row + id, 0, 1};
}

template <typename Phases>
void run(Phases& phases, const ListKeys& op, const Call& call) {
  const std::byte* batch = call.operands[TableKernel::kBatch];
  const int64_t* live = &reinterpret_cast<const Votes*>(batch)->rows;
  const BatchAccess access = call.spec.batch;
  const auto* bags = reinterpret_cast<const BagSource*>(call.workspace);
  const uint32_t bag_count = op.bags.size();
  const bool grows = call.shape().grows;
  auto* records = call.result<KeyRecord>();
  const auto* ids = reinterpret_cast<const uint32_t*>(batch + access.layout.ids);
  const auto* offsets = reinterpret_cast<const uint32_t*>(batch + access.layout.offsets);
  const auto* ragged = reinterpret_cast<const uint32_t*>(batch + access.layout.ragged_ids);
  const uint32_t first_ragged = access.layout.row_capacity * access.id_columns;
  phases.each(call.results<KeyRecord>(),
              [=] LOCKSTEP_ITEM(uint32_t i) { records[i] = {0, kNone, 0}; });
  // A record is as wide as four floats.
  const uint64_t all_bags = access.layout.row_capacity * bag_count;
  const uint64_t usual_width =
      4 * (call.results<KeyRecord>() / std::max<uint64_t>(all_bags, 1)) / (grows ? 2 : 1);
  phases.rows(all_bags, usual_width, [=] LOCKSTEP_ITEM(uint32_t i, uint32_t lane, uint32_t lanes) {
    const uint32_t row = i / bag_count;
    const BagSource& bag = bags[i % bag_count];
    if (row >= *live) return;
    if (!bag.ragged) {
      const uint32_t at = row * access.id_columns + bag.column;
      if (lane == 0) records[at] = record_of(bag, ids + at, grows);
      return;
    }
    const uint32_t* bounds = offsets + (row * access.ragged_slots + bag.column);
    for (uint32_t at = bounds[0] + lane * bag.words; at < bounds[1]; at += lanes * bag.words) {
      records[first_ragged + at] = record_of(bag, ragged + at, grows);
    }
  });
  if (op.drawn_count == 0) return;
  const BagSource drawn = op.drawn;
  const auto* drawn_ids = reinterpret_cast<const uint32_t*>(batch + op.drawn_at);
  KeyRecord* last_records = records + call.results<KeyRecord>() - op.drawn_count;
  phases.each(op.drawn_count, [=] LOCKSTEP_ITEM(uint32_t i) {
    last_records[i] = record_of(drawn, drawn_ids + uint64_t{i} * drawn.words, grows);
  });
}

template <typename Phases>
void run(Phases& phases, const SkipPadding& op, const Call& call) {
  const KeyRecord* records = call.input<KeyRecord>(op.kRecords);
  const uint32_t* places = call.input<uint32_t>(op.kPlaces);
  auto* read = call.result<uint32_t>();
  phases.each(call.results<uint32_t>(), [=] LOCKSTEP_ITEM(uint32_t i) {
    read[i] = records[i].count == 0 ? kNone : places[i];
  });
}

// The workspace has 3 * count + shards words. A key over the capacity gets kNone, and the step
// will not commit.
template <typename Phases>
void run(Phases& phases, const Route& op, const Call& call) {
  const KeyRecord* records = call.input<KeyRecord>(op.kRecords);
  const uint32_t count = call.inputs<KeyRecord>(op.kRecords);
  const TableShape shape = call.shape();
  const uint32_t room = op.exchange_keys;
  const uint32_t wanted_at = op.wanted_at;
  auto* places = call.result<uint32_t>();
  auto* leaders = reinterpret_cast<uint32_t*>(call.workspace);
  uint32_t* set = leaders + count;
  const uint32_t slots = 2 * count;
  uint32_t* filled = set + slots;
  phases.each(slots + shape.shards, [=] LOCKSTEP_ITEM(uint32_t i) {
    set[i] = i < slots ? kNone : 0;
    if (i < count) places[i] = i == wanted_at ? 0 : kNone;
  });
  phases.each(count, [=] LOCKSTEP_ITEM(uint32_t i) {
    const KeyRecord record = records[i];
    leaders[i] = i;
    if (record.part == kNone) return;
    for (uint32_t slot = first_slot(record.key, record.part, slots);;
         slot = next_slot(slot, slots)) {
      const uint32_t found = set[slot] != kNone ? set[slot] : swap_if(set + slot, kNone, i);
      if (found == kNone) break;
      if (records[found].key == record.key && records[found].part == record.part) {
        leaders[i] = found;
        return;
      }
    }
    const uint32_t owner = owner_of(record.key, shape);
    if (const uint32_t place = fetch_add(filled + owner, 1U); place < room) {
      places[i] = owner * room + place;
    } else {
      fetch_max(places + wanted_at, place + 1);
    }
  });
  phases.each(count, [=] LOCKSTEP_ITEM(uint32_t i) {
    if (leaders[i] != i) places[i] = places[leaders[i]];
  });
}

template <typename Phases>
void run(Phases& phases, const Pack& op, const Call& call) {
  const KeyRecord* records = call.input<KeyRecord>(op.kRecords);
  const uint32_t* places = call.input<uint32_t>(op.kPlaces);
  const bool counts = call.shape().admit_after > 1;
  auto* packed = call.result<KeyRecord>();
  phases.each(call.results<KeyRecord>(),
              [=] LOCKSTEP_ITEM(uint32_t i) { packed[i] = {0, kNone, counts ? 0U : 1U}; });
  phases.each(call.inputs<KeyRecord>(op.kRecords), [=] LOCKSTEP_ITEM(uint32_t i) {
    if (records[i].part == kNone || places[i] == kNone) return;
    packed[places[i]].key = records[i].key;
    packed[places[i]].part = records[i].part;
    if (counts) fetch_add(&packed[places[i]].count, 1U);
  });
}

}  // namespace lockstep::tables
