// From text to rows of 32-bit words, ready to be copied into a batch.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "core/batch.h"
#include "job/limits.h"

namespace lockstep {

class Data;
struct ColumnRules;

inline constexpr size_t kMaxLabelValues = 12;
// The word of a label that a row lacks: NaN.
inline constexpr uint32_t kAbsentLabel = 0x7FC0'0000;
inline constexpr const char* kNoLabel = "the row has none of the labels";

// A row is its dense values, its fixed-width ids, the end of each ragged slot's ids counted from
// the row's first, and then those ids. Texts follow, each a length in bytes and then whole words:
// the two of a tagged row, and then one for each kept column.
struct RowShape {
  explicit RowShape(const BatchSchema& schema)
      : dense(schema.dense_columns()), ids(schema.id_columns()), ragged(schema.ragged_slots()) {}

  size_t fixed_words() const { return dense + ids + ragged; }

  size_t dense;
  size_t ids;
  size_t ragged;
};

// Finds a row whose parallel sequences are not equally long.
class ParallelCheck {
 public:
  explicit ParallelCheck(const BatchSchema& schema);

  // `ends` are the row's, of its ragged slots.
  bool passes(const uint32_t* ends, std::string& reason) const;
  // For each ragged slot, the longest length among those that are parallel to it.
  std::vector<size_t> longest(const uint32_t* ends, size_t slots) const;

 private:
  struct Sequence {
    int64_t length_in(const uint32_t* ends) const {
      return (ends[slot] - (slot == 0 ? 0 : ends[slot - 1])) / words;
    }

    std::string name;
    int slot;
    int words;
  };
  std::vector<std::pair<Sequence, Sequence>> pairs_;
};

// The most words that the rows of this much text may take. A short text counts as a usual chunk.
inline size_t max_words_of(size_t text_bytes) {
  constexpr size_t kUsualChunkBytes = size_t{256} << 10;
  return std::clamp(text_bytes, kUsualChunkBytes, kMaxChunkWords / kMaxSwelling * 4) *
         kMaxSwelling / 4;
}

struct BadRow {
  // Lines before it in the text that was parsed.
  int64_t line = 0;
  std::string reason;
  std::string text;
  // It may have swallowed good rows, so skipping it would lose them uncounted.
  bool fatal = false;
};

struct ParsedRows {
  std::vector<uint32_t> words;
  // Each row's first word.
  std::vector<uint32_t> starts;
  std::vector<BadRow> bad;
  // At most kMaxLabelValues distinct texts.
  std::vector<std::string> label_values;
  // If given, a format of named columns calls it for each good row.
  std::function<void(std::span<const std::string> names, std::span<const std::string_view> cells)>
      on_cells;

  void note_label(std::string_view text);
};

// Appends one id of a field: `key` whole or modulo the table's rows, and then any weight.
inline void append_id(const SparseField& field, uint64_t key, float weight,
                      std::vector<uint32_t>& words) {
  const auto rows = static_cast<uint64_t>(field.rows);
  words.push_back(static_cast<uint32_t>(field.keyed || key < rows ? key : key % rows));
  if (field.keyed) words.push_back(key >> 32);
  if (field.weighted) words.push_back(std::bit_cast<uint32_t>(weight));
}

void append_text(std::string_view text, std::vector<uint32_t>& words);

// Which of a text's rows to take. The validation split goes by a row's line, counted from the
// file's first row, so it does not depend on how the file is cut or on who reads it.
struct RowChoice {
  int64_t max_bad_rows = 0;
  double held_out_share = 0;
  // Take the held-out rows, and not the others.
  bool held_out = false;
  uint64_t seed = 0;
  // Between the file's first row and the text.
  int64_t lines_before = 0;
  size_t max_words = kMaxChunkWords;

  bool wants_more(const ParsedRows& rows) const {
    return std::ssize(rows.bad) <= max_bad_rows && rows.words.size() <= max_words;
  }
  bool keeps(int64_t line) const {
    if (held_out_share == 0) return true;
    const double draw = Random({seed, static_cast<uint64_t>(lines_before + line)}).uniform();
    return (draw < held_out_share) == held_out;
  }
};

// Any number of threads may share one.
class RowParser {
 public:
  virtual ~RowParser() = default;

  virtual bool rows_may_span_lines() const { return false; }
  // The first row start at or after `target`, which is above 0, in text that begins with a row.
  // npos if the text does not reach one.
  virtual size_t row_boundary(std::string_view text, size_t target) const;
  // Takes whole rows into `rows`, which is empty, for as long as `choice` wants more.
  virtual void parse(std::string_view text, const RowChoice& choice, ParsedRows& rows) const = 0;
};

struct FileLayout {
  std::shared_ptr<const RowParser> parser;
  // The byte-order mark, a title and the header.
  size_t preamble_bytes = 0;
};

// Any number of threads may share one.
class RowFormat {
 public:
  virtual ~RowFormat() = default;
  // `head` is a file's first lines. Throws InputError if they show that no row can be read.
  virtual FileLayout inspect(std::string_view head, const std::string& name) const = 0;
  // Null unless its rows are named columns, which a Parquet file can give too.
  virtual const ColumnRules* column_rules() const { return nullptr; }
};

bool rows_are_tagged(const Data& data);

std::unique_ptr<RowFormat> make_row_format(const Data& data, const BatchSchema& schema,
                                           bool labels_optional);

// The formats that make_row_format chooses from. Each has a file of its own.
using FormatMaker = std::unique_ptr<RowFormat>(const Data& data, const BatchSchema& schema,
                                               bool labels_optional);

// data.csv, data.criteo and data.jsonl, and any text among the files of data.parquet.
FormatMaker make_delimited_format;
// data.libsvm and data.libfm.
FormatMaker make_libsvm_format;
FormatMaker make_libffm_format;
FormatMaker make_multislot_format;
// data.slot_value and data.value_slot.
FormatMaker make_pairs_format;

// `format`, for files in that encoding. It leaves to convert_text the encodings without plain
// lines.
std::unique_ptr<RowFormat> with_encoding(std::unique_ptr<RowFormat> format,
                                         const std::string& encoding);

}  // namespace lockstep
