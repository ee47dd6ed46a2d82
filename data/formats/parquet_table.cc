#include "data/formats/parquet_table.h"

#include "base/error.h"
#include "base/module.h"
#include "base/objects.h"
#include "base/suggest.h"
#include "data/formats/header.h"
#include "job/limits.h"

namespace lockstep {
namespace {

const ParquetModule& module_for(const std::string& file) {
  try {
    return load_parquet_module();
  } catch (const InputError& error) {
    throw InputError("{} is a Parquet file, but {}. Or save the rows as CSV.", file, error.what());
  }
}

[[noreturn]] void refuse(const std::string& path, std::string_view reason) {
  throw InputError(
      "{} cannot be read as Parquet: {}. If it is cut short or damaged, write it again.", path,
      quote(reason, 300));
}

template <typename Function>
auto naming_file(const std::string& path, const Function& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    rethrow_store_fault(path, error.what());
    refuse(path, error.what());
  }
}

}  // namespace

const ParquetModule& load_parquet_module() {
  const auto& module = *static_cast<const ParquetModule*>(
      load_module("parquet", "build it with scripts/setup_arrow.sh"));
  check_module_version("parquet", module.version);
  return module;
}

bool is_parquet(std::string_view head) {
  // No line of text has a control character there.
  constexpr size_t kMagicBytes = 4;
  return head.starts_with("PAR1") && head.size() > kMagicBytes && head[kMagicBytes] == '\x15';
}

ParquetTable::ParquetTable(std::string path, int rules) : path_(std::move(path)) {
  static const ParquetModule& module = module_for(path_);
  file_ = naming_file(path_, [&] { return module.open(path_, rules == kFirstRules); });
  if (columns().size() > kMaxColumns) throw_too_many_columns(path_);
  for (const ParquetColumn& column : columns()) names_.push_back(column.name);
  index_ = ColumnNames(names_);
  // Far above any real file's, and low enough that no sum or product of them overflows.
  RowGroup left = {int64_t{1} << 40, int64_t{1} << 48};
  for (const RowGroup& group : row_groups()) {
    if (group.rows < 0 || group.rows > left.rows || group.bytes < 0 || group.bytes > left.bytes) {
      refuse(path_, "a row group's size is impossible");
    }
    left = {left.rows - group.rows, left.bytes - group.bytes};
  }
}

std::vector<int> ParquetTable::find(const std::vector<std::string>& names) const {
  std::vector<int> places;
  for (const std::string& name : names) {
    const std::optional<size_t> found = index_.find(name);
    if (!found)
      throw InputError("{} has no column {}. {}", path_, quote(name), suggest(name, names_));
    if (index_.is_ambiguous(name)) {
      throw InputError("{} has more than one column {}. Rename the others.", path_, quote(name));
    }
    if (const std::string& type = columns()[*found].unreadable_type; !type.empty()) {
      throw InputError(
          "{}: column {} has the type {}. Flatten it into plain columns, lists of values, or maps.",
          path_, quote(name), quote(type));
    }
    places.push_back(static_cast<int>(*found));
  }
  return places;
}

void ParquetTable::read(int64_t row_group, const std::vector<int>& columns,
                        const RowVisitor& visit) const {
  read(row_group, columns, std::vector<bool>(columns.size()),
       [&](int64_t row, auto cells, auto /*integers*/) { return visit(row, cells); });
}

void ParquetTable::read(int64_t row_group, const std::vector<int>& columns,
                        const std::vector<bool>& takes_integers,
                        const TypedRowVisitor& visit) const {
  const auto reader =
      naming_file(path_, [&] { return file_->read(static_cast<int>(row_group), columns); });
  std::vector<ColumnCells> batch(columns.size());
  for (size_t i = 0; i < batch.size(); ++i) batch[i].takes_integers = takes_integers[i];
  std::vector<std::string_view> cells(columns.size());
  std::vector<std::span<const int64_t>> integers(columns.size());
  int64_t done = 0;
  while (const int64_t rows = naming_file(path_, [&] { return reader->next(batch); })) {
    for (int64_t row = 0; row < rows; ++row) {
      size_t bytes = 0;
      for (size_t i = 0; i < cells.size(); ++i) {
        const ColumnCells& column = batch[i];
        const auto text = column.has_integers ? std::span<const char>() : column.texts[row];
        cells[i] = {text.data(), text.size()};
        integers[i] = column.has_integers ? column.integers[row] : std::span<const int64_t>();
        // An integer's text has at least a digit and a separator.
        bytes += text.size() + 2 * integers[i].size();
      }
      if (bytes > kMaxRowBytes) {
        throw InputError("{}: row {} of row group {} is longer than the limit of {} MiB, as text.",
                         path_, done + 1, row_group + 1, kMaxRowBytes >> 20);
      }
      if (!visit(done++, cells, integers)) return;
    }
  }
  if (done != row_groups()[row_group].rows) refuse(path_, "a row group lacks some of its rows");
}

}  // namespace lockstep
