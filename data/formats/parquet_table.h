#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/column_names.h"
#include "job/rules.h"
#include "modules/parquet/parquet_module.h"

namespace lockstep {

// Throws an InputError with the reason if it is missing or cannot be loaded.
const ParquetModule& load_parquet_module();

bool is_parquet(std::string_view head);

// A Parquet file's rows as cells of text, through the optional module. Faults throw InputError with
// the file's name. Any number of threads may share one.
class ParquetTable {
 public:
  // Takes a row's number in its row group and its cells. False ends the reading.
  using RowVisitor = std::function<bool(int64_t, std::span<const std::string_view>)>;
  // Also takes each column's integers. Where there are some, they stand for the cell's text.
  using TypedRowVisitor = std::function<bool(int64_t, std::span<const std::string_view>,
                                             std::span<const std::span<const int64_t>>)>;

  explicit ParquetTable(std::string path, int rules = kNewestRules);

  const std::vector<ParquetColumn>& columns() const { return file_->columns(); }
  const std::vector<RowGroup>& row_groups() const { return file_->row_groups(); }
  const std::vector<std::string>& names() const { return names_; }
  bool has(const std::string& name) const { return index_.find(name).has_value(); }
  // The columns of those names, as a CSV header's are found. Each must be readable.
  std::vector<int> find(const std::vector<std::string>& names) const;
  // `columns` must rise.
  void read(int64_t row_group, const std::vector<int>& columns, const RowVisitor& visit) const;
  // `takes_integers` says for each of the columns whether its lists may come as integers.
  void read(int64_t row_group, const std::vector<int>& columns,
            const std::vector<bool>& takes_integers, const TypedRowVisitor& visit) const;

 private:
  std::string path_;
  std::unique_ptr<ParquetFile> file_;
  std::vector<std::string> names_;
  ColumnNames index_;
};

}  // namespace lockstep
