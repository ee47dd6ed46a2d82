#include "runtime/tables/table_tensors.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/address_space.h"
#include "base/cores.h"
#include "base/error.h"
#include "base/parallel.h"
#include "store/row_streams.h"

namespace lockstep {
namespace {

using Field = TableTensor::Field;

bool is_saved_before(const KeyEntry& a, const KeyEntry& b) {
  return section_of(a) != section_of(b) ? section_of(a) < section_of(b)
                                        : tables::key_of(a) < tables::key_of(b);
}

// Hashed keys spread evenly, so they are first dealt by their top bits into runs that fit the
// cache. Each thread deals and sorts its own runs. `counts` gets each section's size.
std::unique_ptr<KeyEntry[]> sorted_entries(Table& table, std::vector<int64_t>& counts) {
  constexpr uint64_t kMostRuns = 1 << 17;
  const int64_t count = table.counters().entries;
  const uint64_t wanted_runs = std::min<uint64_t>(count / 32, kMostRuns);
  const int bits = std::max(static_cast<int>(std::bit_width(wanted_runs / counts.size())), 1);
  const int64_t runs = std::ssize(counts) << bits;
  // Entries that count for nothing come after the last run.
  const auto run_of = [&](const KeyEntry& entry) {
    if ((entry.state & KeyEntry::kCountMask) == 0) return runs;
    return int64_t{section_of(entry)} << bits | entry.key_high >> (32 - bits);
  };
  std::vector<int64_t> starts(runs + 2);
  table.read_entries([&](std::span<const KeyEntry> chunk) {
    for (const KeyEntry& entry : chunk) ++starts[run_of(entry) + 1];
  });
  for (int64_t run = 0; run < runs; ++run) counts[run >> bits] += starts[run + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  const int64_t threads = std::min<int64_t>(count / Table::kChunk + 1, core_count());
  auto entries = std::make_unique_for_overwrite<KeyEntry[]>(starts[runs]);
  prefer_huge_pages(entries.get(), starts[runs] * int64_t{sizeof(KeyEntry)});
  std::vector<int64_t> next = starts;
  table.read_entries([&](std::span<const KeyEntry> chunk) {
    parallel_for(threads, threads, [&](int64_t part) {
      const int64_t first = runs * part / threads;
      const int64_t end = runs * (part + 1) / threads;
      for (const KeyEntry& entry : chunk) {
        if (const int64_t run = run_of(entry); run >= first && run < end)
          entries[next[run]++] = entry;
      }
    });
  });
  parallel_for(runs, threads, [&](int64_t run) {
    std::sort(
        entries.get() + starts[run], entries.get() + starts[run + 1],
        [](const KeyEntry& a, const KeyEntry& b) { return tables::key_of(a) < tables::key_of(b); });
  });
  return entries;
}

}  // namespace

std::vector<StatePart> parts_of(const StateSpec& spec) {
  return spec.parts.empty() ? std::vector<StatePart>{{spec.name, spec.type.dims[0]}} : spec.parts;
}

std::string part_name(const StateSpec& spec, int64_t part) {
  return spec.parts.empty() ? spec.name : spec.parts[part].name;
}

std::vector<TableTensor> section_tensors(const TableLayout& table, int64_t section, int64_t first,
                                         int64_t count) {
  const std::string part = part_name(table.states[0], section / 2);
  const auto beside = [&](const char* kind, Field field, DType dtype) {
    return TableTensor{fmt::format("lockstep/{}/{}", kind, part),
                       {dtype, {count}},
                       StateRole::kOptimizer,
                       field,
                       0,
                       first};
  };
  if (section % 2 == 1) {
    return {beside("waiting_keys", Field::kKeys, DType::kI64),
            beside("waiting_steps", Field::kLastSteps, DType::kU32),
            beside("waiting_counts", Field::kCounts, DType::kU32)};
  }
  std::vector<TableTensor> tensors{
      {part + "/keys", {DType::kI64, {count}}, table.states[0].role, Field::kKeys, 0, first}};
  tensors.push_back(beside("last_steps", Field::kLastSteps, DType::kU32));
  for (int state = 0; state < std::ssize(table.states); ++state) {
    const StateSpec& spec = table.states[state];
    tensors.push_back({part_name(spec, section / 2),
                       {DType::kF32, {count, spec.type.dims[1]}},
                       spec.role,
                       Field::kValues,
                       state,
                       first});
  }
  return tensors;
}

TableTensor swept_at_tensor(const TableLayout& table) {
  return {"lockstep/swept_at/" + table.name(),
          {DType::kI64, {1}},
          StateRole::kOptimizer,
          Field::kSweptAt};
}

KeyListing::KeyListing(Table& table, const HostGroup& shards) : table_(table) {
  const TableLayout& layout = table.layout();
  if (layout.grows) {
    list_keys(shards);
    return;
  }
  for (int state = 0; state < std::ssize(layout.states); ++state) {
    const StateSpec& spec = layout.states[state];
    int64_t first = 0;
    for (const StatePart& part : parts_of(spec)) {
      tensors_.push_back({part.name,
                          {DType::kF32, {part.rows, spec.type.dims[1]}},
                          spec.role,
                          Field::kValues,
                          state,
                          first});
      first += part.rows;
    }
  }
}

void KeyListing::list_keys(const HostGroup& shards) {
  const TableLayout& layout = table_.layout();
  std::vector<int64_t> counts(2 * layout.states[0].type.dims[0]);
  sorted_ = sorted_entries(table_, counts);
  entries_ = {sorted_.get(), static_cast<size_t>(std::reduce(counts.begin(), counts.end()))};
  if (layout.shards() > 1) find_positions(shards);

  counts = shards.sums(counts);
  int64_t first = 0;
  for (int64_t section = 0; section < std::ssize(counts); ++section) {
    const int64_t count = counts[section];
    std::ranges::move(section_tensors(layout, section, first, count), std::back_inserter(tensors_));
    first += count;
  }
  tensors_.push_back(swept_at_tensor(layout));
}

// Every shard's sorted keys stream past, and each is counted at the first of our own that follows
// it.
void KeyListing::find_positions(const HostGroup& shards) {
  const int64_t count = std::ssize(entries_);
  positions_.resize(count + 1);
  std::vector<int64_t> passed(table_.layout().shards());
  const int64_t most = shards.most(count);
  for (int64_t first = 0; first < most; first += Table::kChunk) {
    const int64_t begin = std::min(first, count);
    const auto chunks = shards.gather(std::vector(
        entries_.begin() + begin, entries_.begin() + std::min(begin + Table::kChunk, count)));
    for (size_t shard = 0; shard < chunks.size(); ++shard) {
      int64_t& next = passed[shard];
      for (const KeyEntry& other : chunks[shard]) {
        while (next < count && !is_saved_before(other, entries_[next])) ++next;
        ++positions_[next];
      }
    }
  }
  std::partial_sum(positions_.begin(), positions_.end(), positions_.begin());
}

void KeyListing::read(const TableTensor& tensor, int64_t begin, int64_t end,
                      std::span<std::byte> bytes) const {
  const int64_t row_bytes = lockstep::row_bytes(tensor.type);
  expect(std::ssize(bytes) == (end - begin) * row_bytes, "whole rows are read");
  if (table_.shape().shards > 1) std::ranges::fill(bytes, std::byte{0});
  begin += tensor.first;
  end += tensor.first;
  const auto put = [&](int64_t position, const void* value) {
    std::memcpy(&bytes[(position - begin) * row_bytes], value, row_bytes);
  };
  const TableShape& shape = table_.shape();
  if (tensor.field == Field::kSweptAt) {
    if (const int64_t step = table_.counters().swept_at; shape.shard == 0) put(begin, &step);
    return;
  }
  std::vector<uint32_t> rows;
  std::vector<int64_t> places;
  for (int64_t row = begin; !shape.grows && row < end; ++row) {
    if (row % shape.shards != shape.shard) continue;
    rows.push_back(row / shape.shards);
    places.push_back(row);
  }
  const auto numbers = std::views::iota(size_t{0}, entries_.size() + 1);
  auto i = static_cast<int64_t>(*std::ranges::partition_point(numbers, [&](size_t number) {
    return number < entries_.size() && position_of(static_cast<int64_t>(number)) < begin;
  }));
  for (; i < std::ssize(entries_) && position_of(i) < end; ++i) {
    const KeyEntry& entry = entries_[i];
    if (tensor.field == Field::kValues) {
      rows.push_back(entry.row);
      places.push_back(position_of(i));
    } else if (tensor.field == Field::kKeys) {
      const uint64_t key = tables::key_of(entry);
      put(position_of(i), &key);
    } else {
      const uint32_t word =
          tensor.field == Field::kCounts ? entry.state & KeyEntry::kCountMask : entry.last_step;
      put(position_of(i), &word);
    }
  }
  if (rows.empty()) return;
  // This shard's rows arrive at the front, and move to their places from the last one on.
  table_.read_rows(tensor.state, rows, bytes.data());
  for (int64_t row = std::ssize(rows) - 1; row >= 0 && places[row] - begin != row; --row) {
    put(places[row], &bytes[row * row_bytes]);
    std::fill_n(&bytes[row * row_bytes], row_bytes, std::byte{0});
  }
}

}  // namespace lockstep
