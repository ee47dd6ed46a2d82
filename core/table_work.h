// The kernels of managed tables, and the memory that they share with the host.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "core/primitives.h"
#include "core/tables.h"

namespace lockstep {

// Row numbers are 32 bits wide, and the largest marks an empty entry.
inline constexpr int64_t kMaxTableRows = 0xFFFFFFFE;
// The top bit of a row's or an entry's number is a flag.
inline constexpr int64_t kMaxManagedRows = (int64_t{1} << 31) - 2;
inline constexpr int kMaxTableStates = 4;
inline constexpr int64_t kMaxTableParts = 1 << 14;
inline constexpr int64_t kMaxAdmitAfter = (1 << 16) - 1;
// A large table grows by this fraction of itself at a time.
inline constexpr int64_t kTableGrowthDivisor = 8;

constexpr int64_t index_size_for(int64_t entries) {
  return entries < kMaxManagedRows ? 2 * entries + 1 : kNone;
}

// A key within a step. In a fixed table, the key is the row's number and the part is 0.
struct alignas(16) KeyRecord {
  uint64_t key;
  // kNone if the record is empty.
  uint32_t part;
  // How often the batch has it; 0 for a padding id whose row is trained but not read.
  uint32_t count;
};

// A step that does not commit leaves entries with no count, and rows that are not trained. Only
// training can see them, and it treats them as new, so nothing has to be undone.
struct KeyEntry {
  static constexpr uint32_t kCountMask = 0xFFFF;
  static constexpr uint32_t kTrained = 1 << 16;
  static constexpr int kPartShift = 17;

  uint32_t key_low;
  uint32_t key_high;
  // kNone until it is admitted.
  uint32_t row;
  uint32_t last_step;
  // The part, kTrained, and the count, which stops at the number that admission needs.
  uint32_t state;
};

struct CacheLine {
  uint32_t row;
  // The tick of the last step that needs it.
  uint32_t stamp;
};

struct TableCounters {
  uint32_t entries;
  // How many rows were ever given out, and how many of them are now in the free list.
  uint32_t rows;
  int32_t free_rows;
  uint32_t trained_rows;
  // Entries that have a count, and are not trained.
  uint32_t waiting_keys;
  // The last step found too little capacity for its keys, and did nothing.
  uint32_t full;
  // The most keys that any step had for one rank, if they did not fit.
  uint32_t wanted_exchange;
  uint32_t clock_hand;
  uint32_t tick;
  int64_t swept_at;
};

struct TableState {
  // On the device, or in host memory behind `cache`.
  float* rows;
  float* cache;
  uint32_t width;
  Initializer initializer;
  uint64_t seed;
};

// One rank's part of a table, on its device. The host changes it only between steps.
struct TableMemory {
  TableCounters counters;
  uint32_t entry_capacity;
  uint32_t row_capacity;
  // Open addressing, with entries' numbers.
  uint32_t* index;
  uint32_t index_size;
  KeyEntry* entries;
  uint32_t* free_list;
  // Null unless there is a cache.
  uint32_t* line_of_row;
  CacheLine* lines;
  uint32_t line_count;
  int32_t state_count;
  TableState states[kMaxTableStates];  // NOLINT(*-avoid-c-arrays): kernels read it
};

// What every kernel knows of a table.
struct TableShape {
  bool grows = false;
  bool cached = false;
  bool tracks_age = false;
  uint32_t shard = 0;
  uint32_t shards = 1;
  uint32_t admit_after = 0;
};

TableShape shape_of(const TableLayout& table, const KeyPolicy& keys);

// The kinds of table kernel. Each enum lists the inputs, and each comment gives the result. kHeader
// is the TableMemory, through which a kernel reaches all of the table. A plan may list more inputs
// after these, such as the table's states, so that the scheduler knows what the kernel touches.
namespace tables {

// A KeyRecord for each word of ids in `bags`, laid out as RowEntriesKernel::ids.
struct ListKeys {
  std::vector<BagSource> bags;
  // The last records are those of this many drawn ids, which the batch has at `drawn_at`.
  BagSource drawn;
  uint32_t drawn_count = 0;
  int64_t drawn_at = 0;
};
// Each record's place among the distinct keys, of which each owner gets up to `exchange_keys`. The
// record at `wanted_at` is empty, and in its stead comes the room that was lacking, or 0.
struct Route {
  enum : uint8_t { kRecords };
  uint32_t exchange_keys = 0;
  uint32_t wanted_at = 0;
};
// The distinct records, at those places.
struct Pack {
  enum : uint8_t { kRecords, kPlaces };
};
// The places that lookups read: kNone for a padding id.
struct SkipPadding {
  enum : uint8_t { kRecords, kPlaces };
};
// The row of each key that is trained and belongs to this shard.
struct Find {
  enum : uint8_t { kHeader, kRecords };
};
// The rows and entries of the keys that are trained already, which only a sweep can change, and
// then a list of the other records. It runs during the step before, and leaves those to Insert.
struct Recall {
  static constexpr int64_t words_for(int64_t records) { return 3 * records + 1; }
  enum : uint8_t { kHeader, kRecords };
};
// The rows of the records that Recall listed, if their keys are admitted, and then their entries.
// A table with a cache gets the other rows too.
struct Insert {
  enum : uint8_t { kHeader, kRecords, kRecalled };
};
// The rows of all records, or their lines in the cache. New rows get their first values.
// Only a table that grows has kRecalled.
struct MakeReady {
  enum : uint8_t { kHeader, kRows, kRecalled };
  int counted_columns = 0;
};
// Nothing. Brings the next batch's rows into the cache.
struct Prefetch {
  enum : uint8_t { kHeader, kRows };
};
// One state's values in the rows from number `first` of the list on; zeros for kNone. They are
// rounded if the result has 16 bits.
struct Gather {
  enum : uint8_t { kHeader, kRows };
  int state = 0;
  int64_t first = 0;
  int64_t width = 0;
};
// An entry for each received key that has a row and a gradient. Its gradient row is its number.
struct ListReceived {
  enum : uint8_t { kPlaces, kGradientCounts };
  // If so, every key has a gradient, and there is no kGradientCounts.
  bool trains_all = true;
};
// Nothing. Counts the step's keys, unless kCondition, which add_consensus appends, is 0.
struct CountKeys {
  enum : uint8_t { kHeader, kRecords, kRecalled, kInserted, kStep, kCondition };
};
// Three i64: whether the host must step in, the trained rows, and the waiting keys.
struct Status {
  enum : uint8_t { kHeader, kStep, kPlaces };
  // Route's, or kNone if keys are not exchanged.
  uint32_t wanted_at = kNone;
  int64_t sweep_steps = 0;
  // Only one replica reports the rows and the waiting keys.
  bool counts_rows = true;
};

// The rest run between steps. Their only input is the header, and only Decay has a result.

// Fills one state's first `rows` rows, as those of a fixed table.
struct FirstValues {
  int state = 0;
  uint32_t rows = 0;
  int64_t width = 0;
};
// Builds the index again.
struct Reindex {
  uint32_t entries = 0;
  uint32_t first = 0;
};
// Writes the cache back to host memory.
struct EmptyCache {
  uint32_t lines = 0;
  int64_t width = 0;
};
// Each entry's shows, once its counted columns are multiplied by `factor`.
struct Decay {
  int counted_columns = 0;
  float factor = 1;
};

using Op =
    std::variant<ListKeys, Route, Pack, SkipPadding, Find, Recall, Insert, MakeReady, Prefetch,
                 Gather, ListReceived, CountKeys, Status, FirstValues, Reindex, EmptyCache, Decay>;

}  // namespace tables

struct TableWork {
  tables::Op op;
  TableShape shape;
};

}  // namespace lockstep
