#include "runtime/saving/changed_rows.h"

#include <xxhash.h>

#include <algorithm>

#include "base/parallel.h"
#include "runtime/state_files.h"

namespace lockstep {
namespace {

using Columns = std::vector<StateShare::Column>;
using Tick = std::function<void()>;

// Rows pass through in windows of up to this size.
constexpr int64_t kWindowBytes = int64_t{32} << 20;
constexpr int64_t kMostRowsInWindow = 1 << 20;
// A flat tensor is compared in runs of this many elements.
constexpr int64_t kFlatRun = 4096;
constexpr int64_t kMostScanThreads = 8;

int64_t bytes_in_row(const Columns& columns) {
  int64_t bytes = 0;
  for (const StateShare::Column& column : columns) bytes += column.row_bytes;
  return bytes;
}

int64_t rows_in_window(const Columns& columns) {
  return std::clamp<int64_t>(kWindowBytes / bytes_in_row(columns), 1, kMostRowsInWindow);
}

std::span<const std::byte> read_rows(const StateImage& image, const StateShare::Column& column,
                                     int64_t begin, int64_t end, std::vector<std::byte>& spare) {
  return image.read(column.array, column.offset + begin * column.row_bytes,
                    (end - begin) * column.row_bytes, spare);
}

// One for each `run` rows.
std::vector<uint64_t> hash_rows(const StateImage& image, const Columns& columns, int64_t rows,
                                int64_t run, const Tick& tick) {
  std::vector<uint64_t> hashes(ceil_div(rows, run));
  const int64_t window = round_up(rows_in_window(columns), run);
  const int64_t windows = ceil_div(rows, window);
  parallel_ranges(
      windows, std::min(windows, kMostScanThreads), [&](int64_t, int64_t first, int64_t end) {
        std::vector<std::byte> spare;
        for (int64_t begin = first * window; begin < end * window; begin += window, tick()) {
          for (const StateShare::Column& column : columns) {
            const auto bytes =
                read_rows(image, column, begin, std::min(begin + window, rows), spare);
            const size_t step = run * column.row_bytes;
            uint64_t* hash = &hashes[begin / run];
            for (size_t at = 0; at < bytes.size(); at += step, ++hash) {
              // XXH3 is slower with a seed.
              *hash = math::mix(*hash) + XXH3_64bits(&bytes[at], std::min(step, bytes.size() - at));
            }
          }
        }
      });
  return hashes;
}

// Completes a batch with these rows of a window, and writes it.
class WindowWriter {
 public:
  WindowWriter(const StateImage& image, const Columns& columns, PieceWriter& piece)
      : image_(image), columns_(columns), piece_(piece), spare_(columns.size()) {}

  void write(RowBatch& batch, int64_t begin, std::span<const uint32_t> places) {
    if (places.empty()) return;
    for (size_t i = 0; i < columns_.size(); ++i) {
      const StateShare::Column& column = columns_[i];
      const auto bytes = read_rows(image_, column, begin, begin + places.back() + 1, spare_[i]);
      for (size_t row = 0; row < places.size() && !column.parameter.empty(); ++row) {
        require_finite(column.parameter,
                       bytes.subspan(places[row] * column.row_bytes, column.row_bytes));
      }
      batch.columns.push_back({bytes.data(), column.row_bytes, places});
    }
    piece_.add_rows(batch);
  }

 private:
  const StateImage& image_;
  const Columns& columns_;
  PieceWriter& piece_;
  std::vector<std::vector<std::byte>> spare_;
};

class NumberedRows final : public ChangedRows {
 public:
  NumberedRows(StateShare::Numbered rows, Tick tick)
      : share_(std::move(rows)), tick_(std::move(tick)), run_(share_.is_flat ? kFlatRun : 1) {}

  int64_t bytes_in(const StateImage& /*image*/) const override {
    return share_.rows * bytes_in_row(share_.columns);
  }

  Bytes scan(const StateImage& image) override {
    std::vector<uint64_t> now = hash_rows(image, share_.columns, share_.rows, run_, tick_);
    has_changed_.assign(now.size(), true);
    for (size_t i = 0; i < hashes_.size(); ++i) has_changed_[i] = now[i] != hashes_[i];
    hashes_ = std::move(now);
    const int64_t row_bytes = bytes_in_row(share_.columns);
    const int64_t changed = std::min(std::ranges::count(has_changed_, true) * run_, share_.rows);
    return {bytes_in(image),
            changed * (row_bytes + (share_.is_flat ? 0 : int64_t{sizeof(uint32_t)}))};
  }

  void write(const StateImage& image, bool all, std::span<PieceWriter> pieces) override {
    if (all) has_changed_.assign(ceil_div(share_.rows, run_), true);
    parallel_ranges(std::ssize(has_changed_), std::ssize(pieces),
                    [&](int64_t part, int64_t begin, int64_t end) {
                      share_.is_flat ? write_runs(image, begin, end, pieces[part])
                                     : write_rows(image, begin, end, pieces[part]);
                    });
  }

 private:
  void write_runs(const StateImage& image, int64_t run, int64_t end, PieceWriter& piece) const {
    constexpr int64_t kMostRunsInBlock = 64;
    const int set = piece.add_set(share_.set);
    const StateShare::Column& column = share_.columns.front();
    std::vector<std::byte> spare;
    while (run < end) {
      const int64_t first = run++;
      if (!has_changed_[first]) continue;
      while (run < std::min(end, first + kMostRunsInBlock) && has_changed_[run]) ++run;
      const auto bytes =
          read_rows(image, column, first * run_, std::min(run * run_, share_.rows), spare);
      if (!column.parameter.empty()) require_finite(column.parameter, bytes);
      piece.add_run(set, share_.first + first * run_, bytes);
      tick_();
    }
  }

  void write_rows(const StateImage& image, int64_t begin, int64_t end, PieceWriter& piece) const {
    const int set = piece.add_set(share_.set);
    WindowWriter writer(image, share_.columns, piece);
    const int64_t window = rows_in_window(share_.columns);
    RowBatch batch{.shards = share_.stride};
    std::vector<uint32_t> places;
    for (; begin < end; begin += window) {
      batch.numbers.clear();
      batch.columns.clear();
      places.clear();
      for (int64_t row = begin; row < std::min(begin + window, end); ++row) {
        if (!has_changed_[row]) continue;
        batch.numbers.push_back(share_.first + row * share_.stride);
        places.push_back(row - begin);
      }
      batch.sets.assign(places.size(), set);
      writer.write(batch, begin, places);
      tick_();
    }
  }

  StateShare::Numbered share_;
  Tick tick_;
  int64_t run_;
  std::vector<uint64_t> hashes_;
  std::vector<bool> has_changed_;
};

// Keys, with what their entries say, on their way into a piece.
class KeyBatch {
 public:
  KeyBatch(int first_set, int64_t shards) : first_set_(first_set) { batch_.shards = shards; }

  int64_t size() const { return std::ssize(keys_); }
  void add(uint64_t key, uint32_t section, uint32_t last_step = 0, uint32_t count = 0) {
    batch_.sets.push_back(first_set_ + static_cast<int>(section));
    // As tables::owner_of has it.
    batch_.numbers.push_back(math::mix(key));
    keys_.push_back(key);
    last_steps_.push_back(last_step);
    counts_.push_back(count);
  }

  // With the first so many of the keys, the last steps and the counts.
  RowBatch& with_columns(int columns) {
    batch_.columns = {column_of(keys_), column_of(last_steps_), column_of(counts_)};
    batch_.columns.resize(columns);
    batch_.removes = columns == 1;
    return batch_;
  }

  void clear() {
    batch_.sets.clear();
    batch_.numbers.clear();
    keys_.clear();
    last_steps_.clear();
    counts_.clear();
  }

 private:
  template <typename T>
  static RowBatch::Column column_of(const std::vector<T>& values) {
    return {reinterpret_cast<const std::byte*>(values.data()), sizeof(T)};
  }

  int first_set_;
  RowBatch batch_;
  std::vector<uint64_t> keys_;
  std::vector<uint32_t> last_steps_;
  std::vector<uint32_t> counts_;
};

class KeyedRows final : public ChangedRows {
 public:
  KeyedRows(StateShare::Keyed table, Tick tick)
      : share_(std::move(table)), tick_(std::move(tick)) {}

  int64_t bytes_in(const StateImage& image) const override {
    return rows_in(image) * bytes_in_row(share_.columns);
  }

  // Entries keep their order, and new ones come last, so one pass pairs them with the last scan's.
  // If they did not, keys would only be removed and written again for nothing.
  Bytes scan(const StateImage& image) override {
    std::vector<std::byte> spare;
    const std::span<const KeyEntry> entries = entries_in(image, spare);
    const std::vector<uint64_t> row_hashes =
        hash_rows(image, share_.columns, rows_in(image), 1, tick_);
    const size_t known = seen_.size();
    if (entries.size() > seen_.capacity()) seen_.reserve(entries.size() + entries.size() / 8);
    seen_.resize(std::max(known, entries.size()));
    has_changed_.assign(entries.size(), false);
    removed_.clear();
    const int64_t value_bytes = bytes_in_row(share_.columns);
    Bytes bytes;
    size_t old = 0;
    for (size_t i = 0; i < entries.size(); ++i) {
      const Seen now = see(entries[i], row_hashes);
      for (; old < known && !seen_[old].has_key_of(now); ++old) remove(seen_[old]);
      const Seen before = old < known ? seen_[old++] : Seen{};
      const bool stays = before.is_saved && now.is_saved && before.section == now.section;
      if (!stays) remove(before);
      seen_[i] = now;
      if (!now.is_saved) continue;
      has_changed_[i] = !stays || before.hash != now.hash;
      const int64_t row_bytes = 12 + (now.section % 2 == 0 ? value_bytes : 4);
      bytes.all += row_bytes;
      bytes.changed += has_changed_[i] ? row_bytes : 0;
    }
    for (; old < known; ++old) remove(seen_[old]);
    seen_.resize(entries.size());
    bytes.changed += std::ssize(removed_) * int64_t{sizeof(uint64_t)};
    return bytes;
  }

  void write(const StateImage& image, bool all, std::span<PieceWriter> pieces) override {
    int first_set = INT32_MAX;
    for (PieceWriter& piece : pieces) {
      for (const PieceIndex::RowSet& set : share_.sets)
        first_set = std::min(first_set, piece.add_set(set));
    }
    KeyBatch keys(first_set, share_.shards);
    const auto write_keys = [&](int columns, int64_t least) {
      if (keys.size() < least) return;
      pieces.front().add_rows(keys.with_columns(columns));
      keys.clear();
      tick_();
    };
    if (all) removed_.clear();
    for (const Seen& gone : std::exchange(removed_, {})) {
      keys.add(gone.key, gone.section);
      write_keys(1, kMostRowsInWindow);
    }
    write_keys(1, 1);

    std::vector<std::byte> spare;
    const std::span<const KeyEntry> entries = entries_in(image, spare);
    std::vector<uint32_t> entry_of_row(rows_in(image), kNone);
    for (size_t i = 0; i < entries.size(); ++i) {
      const KeyEntry& entry = entries[i];
      if (!(all ? is_saved(entry) : has_changed_[i])) continue;
      if (!tables::waits(entry.state)) {
        entry_of_row[entry.row] = i;
        continue;
      }
      keys.add(tables::key_of(entry), section_of(entry), entry.last_step,
               entry.state & KeyEntry::kCountMask);
      write_keys(3, kMostRowsInWindow);
    }
    write_keys(3, 1);
    parallel_ranges(std::ssize(entry_of_row), std::ssize(pieces),
                    [&](int64_t part, int64_t begin, int64_t end) {
                      write_rows(WindowWriter(image, share_.columns, pieces[part]), entries,
                                 std::span(entry_of_row).first(end), begin,
                                 KeyBatch(first_set, share_.shards));
                    });
  }

 private:
  struct Seen {
    bool has_key_of(const Seen& other) const {
      return key == other.key && section / 2 == other.section / 2;
    }

    uint64_t key = 0;
    uint64_t hash = 0;
    uint16_t section = 0;
    bool is_saved = false;
  };

  // A step that did not commit may have left an entry that counts for nothing.
  static bool is_saved(const KeyEntry& entry) { return (entry.state & KeyEntry::kCountMask) > 0; }

  static Seen see(const KeyEntry& entry, std::span<const uint64_t> row_hashes) {
    const uint64_t count = entry.state & KeyEntry::kCountMask;
    const bool has_row = (entry.state & KeyEntry::kTrained) != 0;
    return {tables::key_of(entry),
            math::mix(has_row ? row_hashes[entry.row] : count) + entry.last_step,
            static_cast<uint16_t>(section_of(entry)), is_saved(entry)};
  }

  void remove(const Seen& seen) {
    if (seen.is_saved) removed_.push_back(seen);
  }

  std::span<const KeyEntry> entries_in(const StateImage& image,
                                       std::vector<std::byte>& spare) const {
    const auto bytes =
        image.read(share_.entries, 0, std::ssize(image.arrays.at(share_.entries).bytes), spare);
    return {reinterpret_cast<const KeyEntry*>(bytes.data()), bytes.size() / sizeof(KeyEntry)};
  }

  int64_t rows_in(const StateImage& image) const {
    const StateShare::Column& weights = share_.columns.front();
    return std::ssize(image.arrays.at(weights.array).bytes) / weights.row_bytes;
  }

  void write_rows(WindowWriter writer, std::span<const KeyEntry> entries,
                  std::span<const uint32_t> entry_of_row, int64_t begin, KeyBatch keys) const {
    const int64_t window = rows_in_window(share_.columns);
    std::vector<uint32_t> places;
    for (; begin < std::ssize(entry_of_row); begin += window) {
      keys.clear();
      places.clear();
      for (int64_t row = begin; row < std::min(begin + window, std::ssize(entry_of_row)); ++row) {
        if (entry_of_row[row] == kNone) continue;
        const KeyEntry& entry = entries[entry_of_row[row]];
        keys.add(tables::key_of(entry), section_of(entry), entry.last_step);
        places.push_back(row - begin);
      }
      writer.write(keys.with_columns(2), begin, places);
      tick_();
    }
  }

  StateShare::Keyed share_;
  Tick tick_;
  // For each entry.
  std::vector<Seen> seen_;
  std::vector<bool> has_changed_;
  std::vector<Seen> removed_;
};

}  // namespace

std::vector<std::unique_ptr<ChangedRows>> track_changes(const StateShare& share,
                                                        const std::function<void()>& tick) {
  std::vector<std::unique_ptr<ChangedRows>> all;
  for (const StateShare::Numbered& rows : share.numbered)
    all.push_back(std::make_unique<NumberedRows>(rows, tick));
  for (const StateShare::Keyed& table : share.keyed)
    all.push_back(std::make_unique<KeyedRows>(table, tick));
  return all;
}

}  // namespace lockstep
