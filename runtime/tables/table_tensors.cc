#include "runtime/tables/table_tensors.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

using Field = TableTensor::Field;

bool is_saved_before(const KeyEntry& a, const KeyEntry& b) {
  return section_of(a) != section_of(b) ? section_of(a) < section_of(b)
                                        : tables::key_of(a) < tables::key_of(b);
}

// Hashed keys spread evenly, so they are first dealt by their top bits into runs that fit the
// cache. `counts` gets each section's size.
std::vector<KeyEntry> sorted_entries(Table& table, std::vector<int64_t>& counts) {
  constexpr uint64_t kMostRuns = 1 << 17;
  const uint64_t runs = std::min<uint64_t>(table.counters().entries / 32, kMostRuns);
  const int bits = std::max(static_cast<int>(std::bit_width(runs / counts.size())), 1);
  const auto for_each_counted = [&](const auto& take) {
    table.read_entries([&](std::span<const KeyEntry> chunk) {
      for (const KeyEntry& entry : chunk) {
        if ((entry.state & KeyEntry::kCountMask) == 0) continue;
        take(entry, size_t{section_of(entry)} << bits | entry.key_high >> (32 - bits));
      }
    });
  };
  std::vector<int64_t> next((counts.size() << bits) + 1);
  for_each_counted([&](const KeyEntry& entry, size_t run) {
    ++counts[section_of(entry)];
    ++next[run + 1];
  });
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<KeyEntry> entries(next.back());
  for_each_counted([&](const KeyEntry& entry, size_t run) { entries[next[run]++] = entry; });
  int64_t begin = 0;
  for (const int64_t end : next) {
    std::sort(
        entries.begin() + std::exchange(begin, end), entries.begin() + end,
        [](const KeyEntry& a, const KeyEntry& b) { return tables::key_of(a) < tables::key_of(b); });
  }
  return entries;
}

int64_t row_bytes_of(const TensorType& type) {
  return size_of(type.dtype) * (type.rank() > 1 ? type.dims[1] : 1);
}

std::string part_name(const StateSpec& spec, int64_t part) {
  return spec.parts.empty() ? spec.name : spec.parts[part].name;
}

class KeyLoader {
 public:
  KeyLoader(Table& table, const KeySource& source) : table_(table), source_(source) {}

  std::vector<std::string> run(const std::function<void()>& tick) && {
    const TableLayout& layout = table_.layout();
    TableCounters counters{.tick = table_.counters().tick};
    if (const TableTensor swept_at = swept_at_tensor(layout); reads(swept_at)) {
      counters.swept_at = read<int64_t>(swept_at, 0, 1)[0];
    }
    table_.set_counters(counters);
    const StateSpec& weights = layout.states[0];
    for (int64_t section = 0; section < 2 * weights.type.dims[0]; ++section) {
      if (source_.file_of)
        file_ = source_.file_of(part_name(weights, section / 2), weights.type.dims[1]);
      const TableTensor keys = section_tensors(layout, section, 0, 0)[0];
      if (file_ == nullptr || !reads(keys)) continue;
      const int64_t count = file_->at(keys.name).type.elements();
      const std::vector<TableTensor> tensors = section_tensors(layout, section, 0, count);
      const int64_t chunk =
          std::clamp<int64_t>(kTensorChunkBytes / layout.row_bytes(), 1, Table::kChunk);
      last_key_.reset();
      for (int64_t begin = 0; begin < std::max<int64_t>(count, 1); begin += chunk) {
        load(tensors, section, begin, std::min(begin + chunk, count));
        if (tick) tick();
      }
    }
    table_.reindex();
    return std::move(names_);
  }

 private:
  bool reads(const TableTensor& tensor) const {
    if (tensor.role == StateRole::kParameter) return true;
    if (!source_.all_state || !source_.file_of) return source_.all_state;
    const auto stored = file_->tensors().find(tensor.name);
    return stored != file_->tensors().end() &&
           row_bytes_of(stored->second.type) == row_bytes_of(tensor.type);
  }

  template <typename T>
  std::vector<T> read(const TableTensor& tensor, int64_t begin, int64_t end) {
    const StoredTensor& stored = file_->at(tensor.name);
    if (stored.type != tensor.type) {
      throw InputError("{}: {} is {}, but the job's model needs {}; use the job that trained it",
                       file_->path(), quote(tensor.name), to_string(stored.type),
                       to_string(tensor.type));
    }
    if (begin == 0) names_.push_back(tensor.name);
    std::vector<T> values((end - begin) * row_bytes_of(tensor.type) / sizeof(T));
    file_->read(stored, begin * row_bytes_of(tensor.type),
                std::as_writable_bytes(std::span(values)));
    return values;
  }

  // The places of this shard's keys.
  std::vector<int64_t> own_keys(const std::vector<uint64_t>& keys, const std::string& name) {
    std::vector<int64_t> own;
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      if (last_key_ && keys[i] <= *last_key_ && file_->has_sorted_keys()) {
        throw InputError("{}: {} has the key {} after {}; keys must rise, as unsigned numbers",
                         file_->path(), quote(name), keys[i], *last_key_);
      }
      last_key_ = keys[i];
      if (tables::owner_of(keys[i], table_.shape()) == table_.shape().shard) own.push_back(i);
    }
    return own;
  }

  void load(const std::vector<TableTensor>& tensors, int64_t section, int64_t begin, int64_t end) {
    const bool waits = section % 2 == 1;
    const std::vector<uint64_t> keys = read<uint64_t>(tensors[0], begin, end);
    const std::vector<int64_t> own = own_keys(keys, tensors[0].name);
    const auto steps = reads(tensors[1]) ? read<uint32_t>(tensors[1], begin, end)
                                         : std::vector<uint32_t>(keys.size());
    const auto counts = waits ? read<uint32_t>(tensors[2], begin, end) : std::vector<uint32_t>();
    table_.reserve(std::ssize(own), waits ? 0 : std::ssize(own));
    TableCounters counters = table_.counters();
    for (const TableTensor& tensor : tensors) {
      if (tensor.field == Field::kValues) load_values(tensor, own, begin, end, counters.rows);
    }
    const uint32_t trained = KeyEntry::kTrained | std::max(table_.shape().admit_after, 1U);
    std::vector<KeyEntry> entries;
    entries.reserve(own.size());
    for (const int64_t i : own) {
      entries.push_back({static_cast<uint32_t>(keys[i]), static_cast<uint32_t>(keys[i] >> 32),
                         waits ? kNone : counters.rows++, steps[i],
                         static_cast<uint32_t>(section / 2) << KeyEntry::kPartShift |
                             (waits ? counts[i] & KeyEntry::kCountMask : trained)});
    }
    table_.write_entries(counters.entries, entries);
    counters.entries += entries.size();
    counters.waiting_keys += std::ranges::count_if(
        entries, [](const KeyEntry& entry) { return tables::waits(entry.state); });
    counters.trained_rows = counters.rows;
    table_.set_counters(counters);
  }

  void load_values(const TableTensor& tensor, const std::vector<int64_t>& own, int64_t begin,
                   int64_t end, int64_t first_row) {
    const int64_t width = tensor.type.dims[1];
    const Initializer& initializer = table_.layout().states[tensor.state].initializer;
    std::vector<float> kept(own.size() * width, static_cast<float>(initializer.a));
    if (reads(tensor)) {
      const std::vector<float> values = read<float>(tensor, begin, end);
      for (int64_t i = 0; i < std::ssize(own); ++i)
        std::copy_n(&values[own[i] * width], width, &kept[i * width]);
    }
    table_.write_values(tensor.state, first_row * width, kept);
  }

  Table& table_;
  const KeySource& source_;
  const TensorFile* file_ = &source_.file;
  std::optional<uint64_t> last_key_;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<StatePart> parts_of(const StateSpec& spec) {
  return spec.parts.empty() ? std::vector<StatePart>{{spec.name, spec.type.dims[0]}} : spec.parts;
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
  entries_ = sorted_entries(table_, counts);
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
  const int64_t row_bytes = row_bytes_of(tensor.type);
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

void write_fixed(Table& table, const TableTensor& tensor, int64_t offset,
                 std::span<const std::byte> bytes) {
  const TableShape& shape = table.shape();
  const int64_t width = tensor.type.dims[1];
  const int64_t begin = tensor.first * width + offset / int64_t{sizeof(float)};
  const int64_t end = begin + std::ssize(bytes) / int64_t{sizeof(float)};
  // The piece may start and end within a row. This shard's elements of it are neighbours here too.
  std::vector<float> own;
  int64_t first = 0;
  for (int64_t row = begin / width; row * width < end; ++row) {
    if (row % shape.shards != shape.shard) continue;
    const int64_t from = std::max(row * width, begin);
    const int64_t count = std::min((row + 1) * width, end) - from;
    if (own.empty()) first = row / shape.shards * width + from % width;
    own.resize(own.size() + count);
    std::memcpy(&own[own.size() - count], &bytes[(from - begin) * sizeof(float)],
                count * sizeof(float));
  }
  table.write_values(tensor.state, first, own);
}

std::vector<std::string> load_keys(Table& table, const KeySource& source,
                                   const std::function<void()>& tick) {
  return KeyLoader(table, source).run(tick);
}

}  // namespace lockstep
