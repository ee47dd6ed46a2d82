#include "runtime/tables/table.h"

#include <algorithm>
#include <cstddef>

#include "base/error.h"
#include "compiler/pipeline/compile.h"
#include "runtime/tables/row_copies.h"

namespace lockstep {
namespace {

constexpr int64_t kWord = sizeof(uint32_t);
// A new line's stamp is all ones, and so looks this many ticks old.
constexpr uint32_t kFirstTick = 1 << 30;

template <typename T>
T* as(const std::unique_ptr<Region>& region) {
  return region ? reinterpret_cast<T*>(region->data()) : nullptr;
}

// Small tables double, since each growth stops the steps.
int64_t with_room_to_spare(int64_t count) {
  constexpr int64_t kSmall = 1 << 17;
  return std::min(count + std::max(count / kTableGrowthDivisor, std::min(count, kSmall)),
                  kMaxManagedRows);
}

}  // namespace

Table::Table(Device& device, const TableLayout& layout, const TableOptions& options,
             TableBytes& left, uint64_t seed)
    : device_(device),
      layout_(layout),
      options_(options),
      left_(left),
      seed_(seed),
      shape_(shape_of(layout, options.keys)),
      device_header_(device.allocate(sizeof header_)),
      stream_(device, "work on a table") {
  if (layout.grows) {
    index_ = reserve_memory(2 * kWord + 1);
    entries_ = reserve_memory(sizeof(KeyEntry));
    free_list_ = reserve_memory(kWord);
  }
  if (shape_.cached) {
    line_of_row_ = reserve_memory(kWord);
    lines_ = reserve_memory(sizeof(CacheLine));
  }
  header_.index = as<uint32_t>(index_.region);
  header_.entries = as<KeyEntry>(entries_.region);
  header_.free_list = as<uint32_t>(free_list_.region);
  header_.line_of_row = as<uint32_t>(line_of_row_.region);
  header_.lines = as<CacheLine>(lines_.region);
  set_counters({.tick = kFirstTick});
  layout_.states.clear();
  prepare(layout);
}

Table::Memory Table::reserve_memory(int64_t item_bytes, bool on_host) {
  return {device_.reserve(item_bytes * kMaxManagedRows, on_host), on_host};
}

void Table::add_state(const StateSpec& spec) {
  const int64_t width = spec.type.dims[1];
  RowMemory& memory = states_.emplace_back();
  memory.rows = reserve_memory(width * kWord, shape_.cached);
  if (shape_.cached) memory.cache = reserve_memory(width * kWord);
  header_.states[header_.state_count++] = {
      as<float>(memory.rows.region), as<float>(memory.cache.region), static_cast<uint32_t>(width),
      spec.initializer, first_value_seed(spec.name, seed_)};
  layout_.states.push_back(spec);
}

void Table::prepare(const TableLayout& layout) {
  layout_.step_keys = std::max(layout_.step_keys, layout.step_keys);
  const int known = header_.state_count;
  if (known > 0 && std::ssize(layout.states) > known) empty_cache();
  for (size_t i = known; i < layout.states.size(); ++i) add_state(layout.states[i]);
  if (layout_.grows) {
    reserve(0, 0);
  } else {
    grow_to(0, ceil_div(layout_.states[0].type.dims[0], layout_.shards()));
  }
  for (int state = known; state < header_.state_count; ++state) {
    run(tables::FirstValues{.state = state,
                            .rows = layout_.grows ? counters().rows : header_.row_capacity,
                            .width = header_.states[state].width});
  }
}

std::byte* Table::address(const std::string& name) const {
  if (name == table_header_state(layout_)) return device_header_.get();
  for (size_t i = 0; i < states_.size(); ++i) {
    if (name != table_rows_state(layout_.states[i])) continue;
    return (shape_.cached ? states_[i].cache : states_[i].rows).region->data();
  }
  return nullptr;
}

void Table::reserve(int64_t entries, int64_t rows) {
  TableCounters used = counters();
  entries += used.entries;
  rows += used.rows - used.free_rows;
  if (std::max(entries, rows) > kMaxManagedRows)
    throw RecurringError("a rank holds at most {} keys of a table", kMaxManagedRows);
  // A table that keeps to its plan takes no more than the plan says.
  const TableCapacity planned = layout_.planned_rows > 0 || layout_.waiting.least > 0
                                    ? table_capacity(layout_, layout_.planned_rows)
                                    : TableCapacity{};
  const auto generous = [](int64_t needed, int64_t held, int64_t in_plan) {
    if (needed <= held) return held;
    return std::min(with_room_to_spare(needed), needed <= in_plan ? in_plan : kMaxManagedRows);
  };
  try {
    grow_to(generous(entries, header_.entry_capacity, planned.entries),
            generous(rows, header_.row_capacity, planned.rows));
  } catch (const RecurringError&) {
    // What is left goes in ever smaller steps.
    const auto modest = [](int64_t needed, int64_t held) {
      return needed > held ? std::min(needed + needed / 64, kMaxManagedRows) : held;
    };
    grow_to(modest(entries, header_.entry_capacity), modest(rows, header_.row_capacity));
  }
  used.full = 0;
  set_counters(used);
}

std::vector<std::pair<Table::Memory*, int64_t>> Table::sizes_for(int64_t entries, int64_t rows) {
  const int64_t lines = shape_.cached ? cache_lines(layout_, rows, options_.cache_fraction) : 0;
  // Rebuilding the index is slow, so it waits until that is two thirds full.
  const bool crowded = 3 * entries >= 2 * int64_t{header_.index_size};
  std::vector<std::pair<Memory*, int64_t>> sizes{
      {&index_, crowded ? index_size_for(entries) * kWord : 0},
      {&entries_, entries * sizeof(KeyEntry)},
      {&free_list_, options_.keys.evicts() ? rows * kWord : 0},
      {&line_of_row_, rows * kWord},
      {&lines_, lines * sizeof(CacheLine)}};
  for (size_t i = 0; i < states_.size(); ++i) {
    sizes.emplace_back(&states_[i].rows, rows * header_.states[i].width * kWord);
    sizes.emplace_back(&states_[i].cache, lines * header_.states[i].width * kWord);
  }
  std::erase_if(sizes, [](const auto& size) {
    return !size.first->region || size.second <= size.first->bytes;
  });
  return sizes;
}

void Table::grow_to(int64_t entries, int64_t rows) {
  const auto sizes = sizes_for(entries, rows);
  TableBytes more;
  for (const auto& [memory, bytes] : sizes)
    (memory->on_host ? more.host : more.device) += bytes - memory->bytes;
  if (const bool on_host = more.host > left_.host; on_host || more.device > left_.device) {
    throw RecurringError("{} more bytes of {} memory are needed and {} are free",
                         on_host ? more.host : more.device, on_host ? "host" : "device",
                         on_host ? left_.host : left_.device);
  }
  // A failure here leaves the table as it was.
  for (const auto& [memory, bytes] : sizes) memory->region->grow(bytes);
  for (const auto& [memory, bytes] : sizes) {
    if (memory == &line_of_row_ || memory == &lines_) {
      stream_->fill(memory->region->data() + memory->bytes, 0xFF, bytes - memory->bytes);
    }
    memory->bytes = bytes;
  }
  left_ = {left_.device - more.device, left_.host - more.host};
  const bool reindexes = header_.index_size != index_.bytes / kWord;
  header_.entry_capacity = entries;
  header_.row_capacity = rows;
  header_.index_size = index_.bytes / kWord;
  header_.line_count = lines_.bytes / sizeof(CacheLine);
  publish();
  if (reindexes) reindex();
}

void Table::publish() {
  constexpr size_t kFirst = sizeof(TableCounters);
  copy(device_header_.get() + kFirst, reinterpret_cast<const std::byte*>(&header_) + kFirst,
       sizeof header_ - kFirst);
}

TableCounters Table::counters() {
  TableCounters counters{};
  copy(&counters, device_header_.get(), sizeof counters);
  return counters;
}

void Table::set_counters(const TableCounters& counters) {
  copy(device_header_.get(), &counters, sizeof counters);
}

void Table::read_entries(const std::function<void(std::span<const KeyEntry>)>& take) {
  const int64_t count = counters().entries;
  std::vector<KeyEntry> chunk;
  for (int64_t first = 0; first < count; first += kChunk) {
    chunk.resize(std::min(kChunk, count - first));
    copy(chunk.data(), header_.entries + first, std::ssize(std::as_bytes(std::span(chunk))));
    take(chunk);
  }
}

void Table::write_entries(int64_t first, std::span<const KeyEntry> entries) {
  copy(header_.entries + first, entries.data(), std::ssize(std::as_bytes(entries)));
}

void Table::write_free_rows(int64_t first, std::span<const uint32_t> rows) {
  // A server's table loses keys if a later version's job evicts them, which its plan did not know.
  free_list_.region->grow((first + std::ssize(rows)) * kWord);
  copy(header_.free_list + first, rows.data(), std::ssize(rows) * kWord);
}

void Table::reindex() {
  stream_->fill(header_.index, 0xFF, index_.bytes);
  run(tables::Reindex{counters().entries});
}

std::vector<float> Table::decay_counts(float decay) {
  std::vector<float> shows(counters().entries);
  run(tables::Decay{layout_.counted_columns, decay}, std::ssize(shows), shows.data());
  return shows;
}

void Table::read_rows(int state, std::span<const uint32_t> rows, void* to) {
  const int64_t width = header_.states[state].width;
  run(tables::Gather{.state = state, .width = width}, std::ssize(rows) * width, to, rows);
}

bool Table::write_cache_back() {
  if (!shape_.cached || counters().tick == kFirstTick) return false;
  run(tables::EmptyCache{.lines = header_.line_count, .width = header_.states[0].width});
  return true;
}

void Table::empty_cache() {
  if (!write_cache_back()) return;
  TableCounters now = counters();
  now.tick = kFirstTick;
  stream_->fill(header_.line_of_row, 0xFF, line_of_row_.bytes);
  stream_->fill(header_.lines, 0xFF, lines_.bytes);
  set_counters(now);
}

void Table::write_values(int state, int64_t first, std::span<const float> values) {
  float* to = header_.states[state].rows + first;
  if (!shape_.cached) return copy(to, values.data(), std::ssize(values) * kWord);
  empty_cache();
  std::ranges::copy(values, to);
}

std::vector<uint32_t> Table::find_rows(std::span<const KeyRecord> keys) {
  std::vector<uint32_t> rows(keys.size());
  if (keys.empty()) return rows;
  run(tables::Find{}, std::ssize(rows), rows.data(),
      {reinterpret_cast<const uint32_t*>(keys.data()), keys.size_bytes() / kWord});
  return rows;
}

std::vector<uint32_t> Table::add_keys(std::span<const KeyRecord> keys) {
  TableCounters used = counters();
  const auto count = static_cast<uint32_t>(keys.size());
  const uint32_t reused = std::min<uint32_t>(used.free_rows, count);
  used.free_rows -= static_cast<int32_t>(reused);
  std::vector<uint32_t> rows(count);
  copy(rows.data(), header_.free_list + used.free_rows, reused * kWord);
  std::vector<KeyEntry> entries(count);
  for (uint32_t i = 0; i < count; ++i) {
    if (i >= reused) rows[i] = used.rows++;
    entries[i] = {static_cast<uint32_t>(keys[i].key), static_cast<uint32_t>(keys[i].key >> 32),
                  rows[i], 0, keys[i].part << KeyEntry::kPartShift | KeyEntry::kTrained | 1};
  }
  const uint32_t first = used.entries;
  used.entries += count;
  used.trained_rows += count;
  write_entries(first, entries);
  set_counters(used);
  if (count > 0) run(tables::Reindex{used.entries, first});
  return rows;
}

void Table::write_rows(std::span<const uint32_t> rows, const std::byte* values) {
  empty_cache();
  const TableState& weights = header_.states[0];
  scatter_rows(reinterpret_cast<std::byte*>(weights.rows), weights.width * kWord, rows, values,
               [&](std::byte* to, const std::byte* from, int64_t bytes) {
                 shape_.cached ? void(std::copy_n(from, bytes, to))
                               : stream_->copy(to, from, bytes);
               });
  stream_.finish();
}

Table::Contents Table::contents() {
  write_cache_back();
  const TableCounters used = counters();
  const auto front = [](const Memory& memory, int64_t bytes) {
    return memory.region ? std::span(memory.region->data(), bytes) : std::span<std::byte>();
  };
  Contents contents{{device_header_.get(), sizeof used},
                    front(entries_, used.entries * int64_t{sizeof(KeyEntry)}),
                    front(free_list_, std::max(used.free_rows, 0) * kWord)};
  const int64_t rows = layout_.grows ? used.rows : header_.row_capacity;
  for (size_t i = 0; i < states_.size(); ++i) {
    contents.rows.push_back(front(states_[i].rows, rows * header_.states[i].width * kWord));
  }
  return contents;
}

int64_t Table::capacity_bytes() const {
  int64_t bytes = int64_t{sizeof(TableCounters)} + entries_.bytes + free_list_.bytes;
  for (const RowMemory& state : states_) bytes += state.rows.bytes;
  return bytes;
}

void Table::make_room_for(const TableCounters& counters) {
  if (layout_.grows) reserve(counters.entries, counters.rows);
  set_counters(counters);
}

void Table::take_contents() {
  TableCounters taken = counters();
  // These were of the other table's cache and capacity.
  taken.clock_hand = taken.full = 0;
  taken.tick = kFirstTick;
  set_counters(taken);
  if (layout_.grows) reindex();
}

void Table::run(tables::Op op, int64_t result_elements, void* result,
                std::span<const uint32_t> rows) {
  const int64_t result_bytes = round_up(result_elements * kWord, 256);
  if (const int64_t bytes = result_bytes + std::ssize(rows) * kWord; bytes > staging_bytes_) {
    staging_ = device_.allocate(bytes);
    staging_bytes_ = bytes;
  }
  const std::vector<std::byte*> operands{staging_.get(), nullptr, device_header_.get(),
                                         staging_.get() + result_bytes};
  const std::unique_ptr<Kernel> kernel =
      device_.compile({TableKernel{std::make_shared<TableWork>(TableWork{std::move(op), shape_})},
                       {{DType::kF32, result_elements}, {}, {}, {DType::kU32, std::ssize(rows)}}});
  const Launch bound = kernel->bind(operands);
  copy(operands[3], rows.data(), std::ssize(rows) * kWord);
  bound(*stream_);
  copy(result, staging_.get(), result_elements * kWord);
}

void Table::copy(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) stream_->copy(to, from, bytes);
  stream_.finish();
}

}  // namespace lockstep
