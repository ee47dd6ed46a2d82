#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "comm/lone_stream.h"
#include "core/table_work.h"
#include "core/tables.h"
#include "devices/device.h"

namespace lockstep {

// One rank's part of a managed table: its memory, and what the host does to it between steps.
// Every call blocks, and no step may be in flight.
class Table {
 public:
  // Entries and rows pass through the host this many at a time, at most.
  static constexpr int64_t kChunk = 1 << 18;

  // `left` is what all of the rank's tables may still take. It and `options` outlive the table.
  Table(Device& device, const TableLayout& layout, const TableOptions& options, TableBytes& left,
        uint64_t seed);

  const TableLayout& layout() const { return layout_; }
  const TableShape& shape() const { return shape_; }
  // What a plan's state of that name stands for, or null.
  std::byte* address(const std::string& name) const;

  // Makes ready for a plan, which may bring more states or more keys a step.
  void prepare(const TableLayout& layout);
  // Makes room for that many more entries and rows. Throws RecurringError if there is none.
  void reserve(int64_t entries, int64_t rows);

  TableCounters counters();
  void set_counters(const TableCounters& counters);

  // Gives all entries, a chunk at a time.
  void read_entries(const std::function<void(std::span<const KeyEntry>)>& take);
  void write_entries(int64_t first, std::span<const KeyEntry> entries);
  void write_free_rows(int64_t first, std::span<const uint32_t> rows);
  // After entries were written, and counted.
  void reindex();
  // Scales each trained row's show and click counts, and gives each entry's shows.
  std::vector<float> decay_counts(float decay);

  void read_rows(int state, std::span<const uint32_t> rows, void* to);
  // `first` counts the elements of this rank's rows.
  void write_values(int state, int64_t first, std::span<const float> values);

  // These three are for a whole table that only predicts. Their time follows their arguments, but
  // for the rare growth of the index.
  // kNone for a key that has no row.
  std::vector<uint32_t> find_rows(std::span<const KeyRecord> keys);
  // Gives rows, with any values, to keys that have none. Room must have been reserved.
  std::vector<uint32_t> add_keys(std::span<const KeyRecord> keys);
  void write_rows(std::span<const uint32_t> rows, const std::byte* values);

  // All that it holds, as it lies in memory. The cache is written back first.
  struct Contents {
    std::span<std::byte> counters;
    std::span<std::byte> entries;
    std::span<std::byte> free_rows;
    // For each state. They are in host memory if the table is cached.
    std::vector<std::span<std::byte>> rows;
  };
  Contents contents();
  // An upper bound on their size. A step may be in flight.
  int64_t capacity_bytes() const;
  // A new table takes another's contents: make room, copy them in, and then take them.
  void make_room_for(const TableCounters& counters);
  void take_contents();

 private:
  // A Region that counts against the rank's allowance.
  struct Memory {
    std::unique_ptr<Region> region;
    bool on_host = false;
    int64_t bytes = 0;
  };
  struct RowMemory {
    Memory rows;
    Memory cache;
  };

  Memory reserve_memory(int64_t item_bytes, bool on_host = false);
  void add_state(const StateSpec& spec);
  std::vector<std::pair<Memory*, int64_t>> sizes_for(int64_t entries, int64_t rows);
  void grow_to(int64_t entries, int64_t rows);
  // False if it is empty.
  bool write_cache_back();
  void empty_cache();
  void publish();
  void copy(void* to, const void* from, int64_t bytes);
  void run(tables::Op op, int64_t result_elements = 0, void* result = nullptr,
           std::span<const uint32_t> rows = {});

  Device& device_;
  TableLayout layout_;
  const TableOptions& options_;
  TableBytes& left_;
  uint64_t seed_;
  TableShape shape_;
  // The device's copy has the counters.
  TableMemory header_{};
  Buffer device_header_;
  std::vector<RowMemory> states_;
  Memory index_;
  Memory entries_;
  Memory free_list_;
  Memory line_of_row_;
  Memory lines_;
  Buffer staging_;
  int64_t staging_bytes_ = 0;
  LoneStream stream_;
};

}  // namespace lockstep
