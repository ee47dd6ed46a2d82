// A file as numbered chunks of whole rows.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "data/formats/row_format.h"
#include "data/input/deal.h"
#include "data/input/decompress.h"
#include "data/input/filter.h"

namespace lockstep {

class ParquetRows;

// When MixedStream shuffles a file as a whole.
enum class Mixing : uint8_t { kNever, kIfSorted, kAlways };

// What all the files of a feed are read with.
struct ReadSettings {
  std::unique_ptr<RowFormat> format;
  std::optional<FilterSpec> filter;
  // Of the files that have no byte-order mark.
  std::string encoding = "UTF-8";
  // Chunk k of a plain file holds the rows that start in its range k.
  RangeRule ranges;
  Mixing mixing = Mixing::kNever;
  // Of the first label in a parsed row.
  std::optional<size_t> label_word;
  ReadMonitor monitor;
};

struct TextChunk {
  std::string text;
  std::shared_ptr<const RowParser> parser;
  // Unknown in a splittable file until InputFile::first_line counts.
  int64_t first_line = 0;
  // As in RowChoice, and likewise unknown.
  int64_t lines_before = 0;
};

// What a first look at a file finds. It is plain data, so that ranks can share it.
struct FileFacts {
  PathStatus stamp;
  Fingerprint fingerprint;
  Compression compression = Compression::kNone;
  bool is_plain = false;
  bool is_parquet = false;
};

// Any number of threads may share one.
class InputFile {
 public:
  // `max_read` is as for fingerprint_of().
  InputFile(std::string name, ReadSettings& settings, int64_t max_read = 0);
  // From another rank's look. It does not touch the file before that is read.
  InputFile(std::string name, ReadSettings& settings, int64_t max_read, const FileFacts& facts,
            std::vector<int64_t> row_group_bytes);

  FileFacts facts() const;
  // As ParquetRows::chunk_bytes, if it is a Parquet file.
  const std::vector<int64_t>& row_group_bytes() const { return row_group_bytes_; }

  const std::string& path() const { return known_.path(); }
  // What messages call its text, which may be a filter's output.
  std::string text_name() const;
  const KnownFile& known() const { return known_; }
  const PathStatus& stamp() const { return known_.first_stamp(); }
  Compression compression() const { return compression_; }
  // Its text can be read from any place: in the file itself, or in a copy.
  bool is_plain() const { return text_bytes_.has_value(); }
  // Otherwise it can only be read from its start, by a ChunkStream.
  bool splittable() const { return is_plain() || is_parquet_; }
  // Whether it is a Parquet file that is read by its row groups.
  bool has_row_groups() const { return is_parquet_ && !is_plain(); }
  // Null unless so.
  const ParquetRows* parquet() const { return has_row_groups() ? parquet_rows().get() : nullptr; }

  // Before reading begins: its text is at `path`. If it is not there, it is written when needed.
  void use_copy(std::string path, int64_t bytes);
  bool has_copy() const { return !copy_path_.empty(); }
  // Of a plain file.
  int64_t text_bytes() const { return text_bytes_.value(); }
  int64_t range_bytes() const { return settings_.ranges.bytes_for(text_bytes()); }

  // These are for plain files, and the last for row groups too.
  const FileLayout& layout();
  TextChunk read_range(int64_t index);
  int64_t first_line(int64_t index);

 private:
  struct RangeStart {
    int64_t offset = 0;
    int64_t line = 0;
  };

  const std::shared_ptr<const ParquetRows>& parquet_rows() const;
  OpenFile open_text() const;
  void require_copy();
  RangeStart scan_to(int64_t index);
  void scan_past(int64_t index, const RowParser& parser);
  std::string read_lines(OpenFile& file, int64_t index);

  KnownFile known_;
  ReadSettings& settings_;
  Compression compression_ = Compression::kNone;
  std::optional<int64_t> text_bytes_;
  std::string copy_path_;
  bool is_parquet_ = false;
  std::vector<int64_t> row_group_bytes_;
  mutable std::mutex parquet_mutex_;
  mutable std::shared_ptr<const ParquetRows> parquet_;
  std::mutex layout_mutex_;
  std::optional<FileLayout> layout_;
  std::optional<Error> layout_failure_;
  int64_t first_row_line_ = 1;
  std::mutex scan_mutex_;
  std::vector<RangeStart> starts_;
  std::optional<Error> scan_failure_;
};

}  // namespace lockstep
