#include "worker/feed/parquet/parquet_table.h"

#include <algorithm>

#include "core/error.h"
#include "core/module.h"
#include "core/suggest.h"
#include "worker/feed/formats/header.h"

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

ParquetTable::ParquetTable(std::string path) : path_(std::move(path)) {
  static const ParquetModule& module = module_for(path_);
  file_ = naming_file(path_, [&] { return module.open(path_); });
  if (std::ranges::any_of(row_groups(), [](RowGroup g) { return g.rows < 0 || g.bytes < 0; })) {
    refuse(path_, "a row group's size is negative");
  }
}

int ParquetTable::find(const std::string& name) const {
  std::vector<std::string> names;
  for (const ParquetColumn& column : columns()) names.push_back(column.name);
  const std::optional<size_t> found = find_column(names, name);
  if (!found) throw InputError("{} has no column {}. {}", path_, quote(name), suggest(name, names));
  if (is_ambiguous_column(names, name)) {
    throw InputError("{} has more than one column {}. Rename the others.", path_, quote(name));
  }
  if (const std::string& type = columns()[*found].unreadable_type; !type.empty()) {
    throw InputError(
        "{}: column {} has the type {}. Flatten it into plain columns, lists of values, or maps.",
        path_, quote(name), quote(type));
  }
  return static_cast<int>(*found);
}

void ParquetTable::read(int64_t row_group, const std::vector<int>& columns,
                        const RowVisitor& visit) const {
  const auto reader =
      naming_file(path_, [&] { return file_->read(static_cast<int>(row_group), columns); });
  std::vector<CellTexts> texts;
  std::vector<std::string_view> cells(columns.size());
  int64_t done = 0;
  while (const int64_t rows = naming_file(path_, [&] { return reader->next(texts); })) {
    for (int64_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < cells.size(); ++i) cells[i] = texts[i][row];
      if (!visit(done++, cells)) return;
    }
  }
  if (done != row_groups()[row_group].rows) refuse(path_, "a row group lacks some of its rows");
}

}  // namespace lockstep
