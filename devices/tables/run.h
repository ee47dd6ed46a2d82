// All the table kernels. Those here read and write rows, or report on the table.
#pragma once

#include "core/visit.h"
#include "devices/tables/cache.h"
#include "devices/tables/exchange.h"
#include "devices/tables/keys.h"

namespace lockstep::tables {

inline int64_t workspace_bytes(const KernelSpec& spec) {
  const Call call{spec};
  const auto misses = [](int64_t rows) -> int64_t {
    return sizeof(uint32_t) + rows * sizeof(Miss);
  };
  return match(
      call.work().op,
      [](const ListKeys& op) -> int64_t { return op.bags.size() * sizeof(BagSource); },
      [&](const Route&) {
        return 4 * (int64_t{3} * call.results<uint32_t>() + call.shape().shards);
      },
      [&](const MakeReady&) { return call.shape().cached ? misses(call.results<uint32_t>()) : 0; },
      [&](const Prefetch&) { return misses(call.inputs<uint32_t>(Prefetch::kRows)); },
      [](const OneOf<Pack, SkipPadding, Find, Recall, Insert, Gather, ListReceived, CountKeys,
                     Status, FirstValues, Reindex, EmptyCache, Decay> auto&) {
        return int64_t{0};
      });
}

template <typename Phases>
void run(Phases& phases, const MakeReady& op, const Call& call) {
  const TableMemory* table = call.table();
  const uint32_t count = call.results<uint32_t>();
  const uint32_t* rows = call.input<uint32_t>(op.kRows);
  auto* places = call.result<uint32_t>();
  const bool cached = call.shape().cached;
  if (cached) fill_cache(phases, call.table(), rows, count, 0, call.workspace);
  if (call.shape().grows) {
    const Recalled recalled(call.input<uint32_t>(op.kRecalled), count);
    give_first_values(phases, table, rows, rows + count, recalled, op.counted_columns);
    if (!cached) {
      phases.each(count, [=] LOCKSTEP_ITEM(uint32_t i) {
        places[i] = recalled.knows(i) ? recalled.rows[i] : rows[i];
      });
    }
  }
  if (!cached) return;
  phases.each(count, [=] LOCKSTEP_ITEM(uint32_t i) {
    places[i] = rows[i] == kNone ? kNone : table->line_of_row[rows[i]];
  });
}

template <typename Element, typename Phases>
void gather_rows(Phases& phases, const Gather& op, const Call& call) {
  const TableMemory* table = call.table();
  const uint32_t* rows = call.input<uint32_t>(op.kRows) + op.first;
  auto* to = call.result<Element>();
  const int state = op.state;
  const uint64_t width = op.width;
  const uint64_t count = call.bytes(TableKernel::kResult) / sizeof(Element) / width;
  phases.rows(count, width, [=] LOCKSTEP_ITEM(uint32_t i, uint32_t lane, uint32_t lanes) {
    if (kAhead > 0 && i + kAhead < count && rows[i + kAhead] != kNone)
      prefetch(values_of(*table, state, rows[i + kAhead]));
    if (rows[i] != kNone)
      return copy_row(to + i * width, values_of(*table, state, rows[i]), width, lane, lanes);
    for (uint32_t j = lane; j < width; j += lanes) to[i * width + j] = Element(0.0F);
  });
}

template <typename Phases>
void run(Phases& phases, const Gather& op, const Call& call) {
  switch (call.spec.operands[TableKernel::kResult].dtype) {
    case DType::kBF16: return gather_rows<math::BFloat16>(phases, op, call);
    case DType::kF16: return gather_rows<math::Float16>(phases, op, call);
    default: return gather_rows<float>(phases, op, call);
  }
}

template <typename Phases>
void run(Phases& phases, const ListReceived& op, const Call& call) {
  const uint32_t* places = call.input<uint32_t>(op.kPlaces);
  const float* gradients = op.trains_all ? nullptr : call.input<float>(op.kGradientCounts);
  auto* entries = call.result<uint64_t>();
  phases.each(call.results<uint64_t>(), [=] LOCKSTEP_ITEM(uint32_t i) {
    const bool trained = places[i] != kNone && (gradients == nullptr || gradients[i] != 0);
    entries[i] = trained ? uint64_t{places[i]} << 32 | i : ~uint64_t{0};
  });
}

template <typename Phases>
void run(Phases& phases, const Status& op, const Call& call) {
  TableMemory* table = call.table();
  const int64_t* step = call.input<int64_t>(op.kStep);
  const uint32_t* wanted =
      op.wanted_at == kNone ? nullptr : call.input<uint32_t>(op.kPlaces) + op.wanted_at;
  auto* status = call.result<int64_t>();
  phases.each(1, [=, period = op.sweep_steps, counts = op.counts_rows] LOCKSTEP_ITEM(uint32_t) {
    TableCounters& counters = table->counters;
    const bool due = period > 0 && *step % period == 0 && *step != counters.swept_at;
    const bool lacks_room = wanted != nullptr && *wanted > 0;
    if (lacks_room) fetch_max(&counters.wanted_exchange, *wanted);
    status[0] = due || counters.full != 0 || lacks_room ? 1 : 0;
    status[1] = counts ? counters.trained_rows : 0;
    status[2] = counts ? counters.waiting_keys : 0;
  });
}

template <typename Phases>
void run(Phases& phases, const FirstValues& op, const Call& call) {
  const TableMemory* table = call.table();
  const TableShape shape = call.shape();
  const int state = op.state;
  phases.rows(op.rows, op.width, [=] LOCKSTEP_ITEM(uint32_t row, uint32_t lane, uint32_t lanes) {
    const TableState stored = table->states[state];
    const uint64_t first = (uint64_t{row} * shape.shards + shape.shard) * stored.width;
    for (uint32_t j = lane; j < stored.width; j += lanes) {
      stored.rows[uint64_t{row} * stored.width + j] = first_value(stored, 0, 0, first + j);
    }
  });
}

template <typename Phases>
void run(Phases& phases, const Decay& op, const Call& call) {
  const TableMemory* table = call.table();
  auto* shows = call.result<float>();
  phases.each(call.results<float>(),
              [=, decay = op.factor, columns = op.counted_columns] LOCKSTEP_ITEM(uint32_t i) {
                const KeyEntry& entry = table->entries[i];
                shows[i] = 0;
                if ((entry.state & KeyEntry::kTrained) == 0) return;
                float* values = values_of(*table, 0, entry.row);
                for (int j = 0; j < columns; ++j) values[j] *= decay;
                shows[i] = values[0];
              });
}

template <typename Phases>
void run(Phases& phases, const Prefetch& op, const Call& call) {
  fill_cache(phases, call.table(), call.input<uint32_t>(op.kRows), call.inputs<uint32_t>(op.kRows),
             1, call.workspace);
}

}  // namespace lockstep::tables
