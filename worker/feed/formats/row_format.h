// From text to rows of 32-bit words, ready to be copied into a batch.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/batch.h"

namespace lockstep {

class Data;

inline constexpr size_t kMaxRowBytes = size_t{16} << 20;
inline constexpr size_t kMaxLabelValues = 12;

// A row is its dense values, its fixed-width ids, the end of each ragged slot's ids counted from
// the row's first, and then those ids. A tagged row ends with two texts, each a length in bytes and
// then whole words.
struct RowShape {
  explicit RowShape(const BatchSchema& schema)
      : dense(schema.dense_columns()), ids(schema.id_columns()), ragged(schema.ragged_slots()) {}

  size_t fixed_words() const { return dense + ids + ragged; }

  size_t dense;
  size_t ids;
  size_t ragged;
};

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
};

// Any number of threads may share one.
class RowParser {
 public:
  virtual ~RowParser() = default;

  virtual bool rows_may_span_lines() const { return false; }
  // The first row start at or after `target`, which is above 0, in text that begins with a row.
  // npos if the text does not reach one.
  virtual size_t row_boundary(std::string_view text, size_t target) const;
  // Takes whole rows into `rows`, which is empty, and stops once more than `max_bad_rows` are bad.
  virtual void parse(std::string_view text, int64_t max_bad_rows, ParsedRows& rows) const = 0;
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
};

bool rows_are_tagged(const Data& data);

std::unique_ptr<RowFormat> make_row_format(const Data& data, const BatchSchema& schema,
                                           bool labels_optional);

}  // namespace lockstep
