#include "runtime/tables/table_loading.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "store/row_streams.h"

namespace lockstep {
namespace {

using Field = TableTensor::Field;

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
    return stored != file_->tensors().end() && stored->second.type.rank() > 0 &&
           row_bytes(stored->second.type) == row_bytes(tensor.type);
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
    std::vector<T> values((end - begin) * row_bytes(tensor.type) / sizeof(T));
    file_->read(stored, begin * row_bytes(tensor.type), std::as_writable_bytes(std::span(values)));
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
