// What liblockstep_parquet.so offers. Its reader gives each value as the text that a CSV file would
// hold, so that one set of rules reads both; only lists of ids can skip that. Faults throw
// std::exception, without the file's name.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "modules/parquet/object_store.h"

namespace lockstep {

struct ParquetColumn {
  std::string name;
  // Or a map. Its cells have a zero byte after each item, and a pair is written KEY:VALUE.
  bool is_list = false;
  // Its type, if its values have no text.
  std::string unreadable_type;
  // The precision of its values or its keys, if they are floats.
  int float_bits = 0;
};

struct RowGroup {
  int64_t rows = 0;
  // Not compressed.
  int64_t bytes = 0;
};

// Some rows' cells, one after another.
template <typename Container>
struct PackedCells {
  void clear() {
    values.clear();
    starts.assign(1, 0);
  }
  void end_cell() { starts.push_back(values.size()); }
  std::span<const typename Container::value_type> operator[](size_t row) const {
    return {values.data() + starts[row], starts[row + 1] - starts[row]};
  }

  Container values;
  // And the last one's end.
  std::vector<size_t> starts;
};

// A null is empty.
struct ColumnCells {
  // The caller's choice: lists of integers may then come as they are, in place of their text.
  bool takes_integers = false;
  bool has_integers = false;
  PackedCells<std::string> texts;
  PackedCells<std::vector<int64_t>> integers;
};

class RowGroupReader {
 public:
  virtual ~RowGroupReader() = default;
  // Gives some more rows of each column that was asked for, and their number: 0 at the end.
  virtual int64_t next(std::span<ColumnCells> columns) = 0;
};

// Any number of threads may share one. It keeps no file open.
class ParquetFile {
 public:
  virtual ~ParquetFile() = default;
  virtual const std::vector<ParquetColumn>& columns() const = 0;
  virtual const std::vector<RowGroup>& row_groups() const = 0;
  // `columns` must rise.
  virtual std::unique_ptr<RowGroupReader> read(int row_group,
                                               const std::vector<int>& columns) const = 0;
};

// Writes rows of texts, of which an empty one is null, and then floats.
class ParquetWriter {
 public:
  virtual ~ParquetWriter() = default;
  virtual void add(std::span<const std::string> texts, std::span<const float> floats) = 0;
  virtual void finish() = 0;
};

// `file` is a descriptor, which stays the caller's. The first `texts` of the names are texts.
std::unique_ptr<ParquetWriter> create_parquet_file(int file, const std::vector<std::string>& names,
                                                   size_t texts);

struct ParquetModule {
  // Of Lockstep.
  const char* version;
  const char* arrow_version;
  // The first data.rules have other text for UUIDs and for huge doubles.
  std::unique_ptr<ParquetFile> (*open)(const std::string& path, bool first_rules);
  decltype(&create_parquet_file) create;
  decltype(&arrow_object_store) objects;
};

}  // namespace lockstep
