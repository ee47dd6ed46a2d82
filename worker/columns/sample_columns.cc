#include "worker/columns/sample_columns.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include "base/utf8.h"
#include "data/formats/column_names.h"
#include "data/formats/values.h"
#include "job/schema.h"
#include "proto/data.pb.h"
#include "store/data_profile.h"
#include "worker/columns/file_pieces.h"

namespace lockstep {
namespace {

// The values of a wider field count as one column.
constexpr int kWidestFieldApart = 64;
// Texts are noted for the first rows, and then for one row in this many.
constexpr int64_t kExampleRows = 100;
constexpr size_t kExamples = 5;
constexpr size_t kMaxExampleBytes = 60;

using Column = DataProfile::Column;

// The job's own columns, with numbers as they are written and with whole keys.
BatchSchema plain_schema(const Data& data, const BatchSchema& schema) {
  BatchSchema plain = {.line_slots = schema.line_slots};
  std::set<std::string> numbers;
  std::set<std::string> taken;
  for (const DenseField& field : schema.dense) {
    if (field.is_label) taken.insert(field.name);
    if (field.name.empty() || field.unread || !numbers.insert(field.name).second) continue;
    plain.dense.push_back({.name = field.name,
                           .width = field.source ? field.source->length : field.width,
                           .is_label = field.is_label,
                           .is_weight = field.is_weight,
                           .may_be_absent = field.may_be_absent || field.is_weight,
                           .source = field.source});
  }
  for (const auto& [input, column] : derived_inputs(data)) {
    taken.insert(input);
    if (numbers.insert(column).second) plain.dense.push_back({.name = column});
  }
  for (const Data::Cross& cross : data.cross()) taken.insert(cross_name(cross));
  for (const SparseField& field : schema.sparse) {
    if (field.is_group || field.holds_times || field.unread || field.from_floats ||
        !taken.insert(field.name).second)
      continue;
    if (field.slot_width > 0 && !field.source) {
      plain.sparse.push_back({.name = field.name, .width = field.slot_width, .keyed = true});
      continue;
    }
    plain.sparse.push_back({.name = field.name,
                            .width = field.width,
                            .ragged = field.ragged,
                            .keyed = true,
                            .weighted = field.weighted,
                            .source = field.source,
                            .terms = field.terms,
                            .skipped_id = field.skipped_id});
  }
  for (const Data::Cross& cross : data.cross()) {
    for (const std::string& name : cross.name()) {
      if (taken.insert(name).second) plain.sparse.push_back(keyed_field(data, name));
    }
  }
  return plain;
}

Data plain_data(Data data) {
  data.clear_train();
  data.clear_eval();
  data.clear_validation_fraction();
  return without_transforms(std::move(data));
}

// Each distinct key with its count, commonest first.
std::vector<std::pair<uint32_t, int64_t>> count_keys(std::vector<uint32_t> keys) {
  std::ranges::sort(keys);
  std::vector<std::pair<uint32_t, int64_t>> counts;
  for (const uint32_t key : keys) {
    if (counts.empty() || counts.back().first != key) counts.emplace_back(key, 0);
    ++counts.back().second;
  }
  std::ranges::stable_sort(counts, std::greater(), &std::pair<uint32_t, int64_t>::second);
  return counts;
}

// The share of the last values that are among the commonest of the first. The gap between them
// keeps an id that fills a run of rows and never returns, as a session's does, from counting.
float recurring_share(const std::vector<uint32_t>& keys, size_t kept) {
  auto common = count_keys({keys.begin(), keys.begin() + std::ssize(keys) / 2});
  common.resize(std::min(common.size(), kept));
  std::ranges::sort(common);
  const std::span<const uint32_t> later = std::span(keys).last(keys.size() * 2 / 5);
  const auto known = std::ranges::count_if(later, [&](uint32_t key) {
    return std::ranges::binary_search(common, key, {}, &std::pair<uint32_t, int64_t>::first);
  });
  return static_cast<float>(known) / static_cast<float>(later.size() + 1);
}

struct NumberTally {
  void describe(int64_t rows, Column& column) {
    column.set_name(name);
    column.set_count(std::ssize(magnitudes));
    column.set_filled(static_cast<float>(magnitudes.size()) / static_cast<float>(rows * width));
    if (magnitudes.empty()) return;
    const auto percentile = [&](int64_t percent) {
      const auto nth = magnitudes.begin() + (std::ssize(magnitudes) - 1) * percent / 100;
      std::ranges::nth_element(magnitudes, nth);
      return *nth;
    };
    column.set_low(percentile(5));
    column.set_median(percentile(50));
    column.set_high(percentile(95));
    column.set_largest(percentile(100));
  }

  std::string name;
  size_t word = 0;
  int width = 1;
  bool is_weight = false;
  std::vector<float> magnitudes;
};

struct CategoryTally {
  void describe(int64_t rows, size_t keys_kept, Column& column) const {
    column.set_name(field.name);
    column.set_categorical(true);
    column.set_count(std::ssize(keys));
    column.set_filled(static_cast<float>(filled_rows) / static_cast<float>(rows));
    column.set_recurring(recurring_share(keys, keys_kept));
    for (const auto& [key, count] : count_keys(keys)) {
      column.add_keys(key);
      column.add_shares(static_cast<float>(count) / static_cast<float>(keys.size()));
    }
    std::vector<std::pair<std::string, int>> common(texts.begin(), texts.end());
    std::ranges::stable_sort(common, std::greater(), &std::pair<std::string, int>::second);
    common.resize(std::min(common.size(), kExamples));
    for (const auto& [text, count] : common) column.add_examples(text);
  }

  SparseField field;
  // In a row: its first word, or its place among the ragged slots.
  size_t place = 0;
  // In the order of the rows.
  std::vector<uint32_t> keys;
  int64_t filled_rows = 0;
  std::map<std::string, int> texts;
  // For each row of the piece that is being parsed, if rows have cells.
  std::vector<bool> missing;
  size_t cell = 0;
};

class Tally final : public FilePieceSink {
 public:
  Tally(const BatchSchema& schema, bool has_cells, const SampleOptions& options)
      : shape_(schema), has_cells_(has_cells), tick_(options.tick) {
    size_t word = 0;
    for (const DenseField& field : schema.dense) {
      const size_t first = std::exchange(word, word + field.width);
      if (options.labels_optional && (field.is_label || field.is_weight)) continue;
      if (field.width == 1 || field.width > kWidestFieldApart) {
        numbers_.push_back({field.name, first, field.width, field.is_weight});
        continue;
      }
      for (int i = 0; i < field.width; ++i) {
        numbers_.push_back({field.name + '[' + std::to_string(i) + ']', first + i});
      }
    }
    size_t slot = 0;
    for (const SparseField& field : schema.sparse) {
      const size_t words = static_cast<size_t>(field.width) * field.words();
      categories_.push_back({field, field.ragged ? slot++ : std::exchange(word, word + words)});
    }
  }

  ParsedRows begin_piece() override {
    cell_rows_ = 0;
    return {.on_cells = [this](auto names, auto cells) { add_cells(names, cells); }};
  }

  void take_piece(const ParsedRows& piece) override {
    for (size_t i = 0; i < piece.starts.size(); ++i, ++rows_) {
      const uint32_t* row = piece.words.data() + piece.starts[i];
      for (NumberTally& tally : numbers_) {
        for (const uint32_t word : std::span(row + tally.word, tally.width)) {
          const float magnitude = std::abs(std::bit_cast<float>(word));
          if (magnitude > 0) tally.magnitudes.push_back(magnitude);
        }
      }
      for (CategoryTally& tally : categories_) {
        if (i >= tally.missing.size() || !tally.missing[i]) add_ids(row, tally);
      }
    }
    if (tick_) tick_();
  }

  DataProfile profile() {
    DataProfile profile;
    if (rows_ == 0) return profile;
    profile.set_rows(rows_);
    for (NumberTally& tally : numbers_) {
      // As in a file that lacks the weight.
      if (tally.is_weight && std::ranges::count(tally.magnitudes, 1.0F) == rows_) continue;
      tally.describe(rows_, *profile.add_columns());
    }
    for (const CategoryTally& tally : categories_) {
      tally.describe(rows_, keys_kept(categories_.size()), *profile.add_columns());
    }
    return profile;
  }

 private:
  static bool gives_examples(int64_t row) { return row < kExampleRows || row % kExampleRows == 0; }

  // Comes for each row of a piece, before the piece does.
  void add_cells(std::span<const std::string> names, std::span<const std::string_view> cells) {
    if (cell_rows_ == 0) {
      const ColumnNames columns({names.begin(), names.end()});
      for (CategoryTally& tally : categories_) {
        tally.cell = columns.find(tally.field.name).value_or(0);
        tally.missing.clear();
      }
    }
    const bool is_example = gives_examples(rows_ + cell_rows_++);
    for (CategoryTally& tally : categories_) {
      const std::string_view text = trim(cells[tally.cell]);
      tally.missing.push_back(is_missing(text));
      if (is_example && !tally.missing.back()) ++tally.texts[shortened(text, kMaxExampleBytes)];
    }
  }

  std::span<const uint32_t> words_of(const uint32_t* row, const CategoryTally& tally) const {
    const SparseField& field = tally.field;
    if (!field.ragged) return {row + tally.place, static_cast<size_t>(field.width) * field.words()};
    const uint32_t* ends = row + shape_.dense + shape_.ids;
    const uint32_t* ids = ends + shape_.ragged;
    return {ids + (tally.place == 0 ? 0 : ends[tally.place - 1]), ids + ends[tally.place]};
  }

  void add_ids(const uint32_t* row, CategoryTally& tally) const {
    const size_t before = tally.keys.size();
    const std::span<const uint32_t> words = words_of(row, tally);
    for (size_t at = 0; at < words.size(); at += tally.field.words()) {
      const uint64_t key = words[at] | uint64_t{words[at + 1]} << 32;
      // An empty slot is padded with id 0.
      if (key == 0) continue;
      tally.keys.push_back(Random({key}).next() >> 32);
      if (!has_cells_ && at == 0 && gives_examples(rows_)) ++tally.texts[std::to_string(key)];
    }
    tally.filled_rows += tally.keys.size() > before ? 1 : 0;
  }

  RowShape shape_;
  bool has_cells_;
  std::function<void()> tick_;
  std::vector<NumberTally> numbers_;
  std::vector<CategoryTally> categories_;
  int64_t rows_ = 0;
  // Of the piece that is being parsed.
  int64_t cell_rows_ = 0;
};

}  // namespace

DataProfile sample_columns(const Data& data, const BatchSchema& schema,
                           std::span<const std::string> files, const SampleOptions& options) {
  const BatchSchema plain = plain_schema(data, schema);
  Tally tally(plain, has_columns(data), options);
  read_pieces(plain_data(data), plain, options.labels_optional, files, options.bytes, tally);
  return tally.profile();
}

}  // namespace lockstep
