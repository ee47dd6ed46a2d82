#include "data/formats/parquet_rows.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace lockstep {
namespace {

// A row group's count of rows is believed this far before the rows are seen.
constexpr size_t kMaxWordsReserved = size_t{1} << 24;
// Lists make rows of any size, so the first ones say how much room the others need.
constexpr int64_t kRowsThatShowTheSize = 256;
constexpr int64_t kRowsBetweenSignsOfLife = 4096;

std::vector<int> needed_columns(const ParquetTable& table, const ColumnRules& rules,
                                const std::string& path) {
  const ColumnNames beside(all_column_names({}, columns_beside(path, table.names())));
  std::vector<std::string> single;
  for (const SparseField& field : rules.schema.sparse) {
    if (beside.find(field.name)) continue;
    if (!field.reads_list() && !(field.is_group && rules.predicting)) single.push_back(field.name);
  }
  const std::vector<int> places = table.find(single);
  for (size_t i = 0; i < single.size(); ++i) {
    if (!table.columns()[places[i]].is_list) continue;
    throw InputError("{}: column {} holds lists. Give its sparse entry multi_valued: true.", path,
                     quote(single[i]));
  }
  std::vector<std::string> names = rules.needed;
  std::erase_if(names, [&](const std::string& name) { return beside.find(name).has_value(); });
  for (const std::string& name : rules.optional) {
    if (!rules.predicting && table.has(name)) names.push_back(name);
  }
  std::vector<int> columns = table.find(names);
  // Some column must count the rows.
  if (columns.empty()) columns = table.find({table.names().at(0)});
  std::ranges::sort(columns);
  columns.erase(std::ranges::unique(columns).begin(), columns.end());
  return columns;
}

ColumnRowWriter make_writer(const ParquetTable& table, const std::vector<int>& columns,
                            const ColumnRules& rules, const std::string& path) {
  std::vector<std::string> names;
  std::vector<ColumnType> types;
  for (const int column : columns) {
    const ParquetColumn& stored = table.columns()[column];
    names.push_back(stored.name);
    types.push_back({stored.is_list, stored.float_bits});
  }
  return {rules, std::move(names), columns_beside(path, table.names()), DecimalMark::kProbablyPoint,
          std::move(types)};
}

}  // namespace

ParquetRows::ParquetRows(const std::string& path, const ColumnRules& rules)
    : table_(path, rules.edition),
      columns_(needed_columns(table_, rules, path)),
      writer_(make_writer(table_, columns_, rules, path)) {
  for (const RowGroup& group : table_.row_groups()) {
    if (static_cast<size_t>(group.rows) > kMaxChunkWords / writer_.fixed_words()) {
      throw InputError(
          "{} has a row group that takes over {} GiB once it is read. Write it with smaller ones, "
          "such "
          "as row_group_size=100000.",
          path, kMaxChunkWords >> 28);
    }
    rows_before_.push_back(rows_before_.back() + group.rows);
  }
}

std::vector<int64_t> ParquetRows::chunk_bytes() const {
  const auto row_bytes = static_cast<int64_t>(4 * writer_.fixed_words());
  const auto share = static_cast<int64_t>(table_.columns().size() / columns_.size());
  std::vector<int64_t> bytes;
  for (const RowGroup& group : table_.row_groups()) {
    bytes.push_back(std::max(group.rows * row_bytes, group.bytes / share) + 1);
  }
  return bytes;
}

void ParquetRows::parse(int64_t row_group, const RowChoice& choice, ReadMonitor& monitor,
                        ParsedRows& rows) const {
  ColumnRowWriter::Scratch scratch;
  const auto count = static_cast<size_t>(table_.row_groups()[row_group].rows);
  // Whoever watches the cells needs their text.
  const std::vector<bool> takes_integers =
      rows.on_cells ? std::vector<bool>(columns_.size()) : writer_.takes_integers();
  table_.read(row_group, columns_, takes_integers, [&](int64_t row, Cells cells, auto integers) {
    if (row % kRowsBetweenSignsOfLife == 0) monitor.note(1);
    if (row == kRowsThatShowTheSize) {
      const size_t words = rows.words.size() * (count / kRowsThatShowTheSize + 1);
      rows.words.reserve(std::min(words + words / 8, kMaxWordsReserved));
    }
    scratch.integers = integers;
    if (choice.keeps(row) && !writer_.append(cells, scratch, rows)) {
      std::vector<std::string> texts;
      texts.reserve(cells.size());
      for (size_t i = 0; i < cells.size(); ++i) texts.push_back(scratch.text_of(i, cells));
      rows.bad.push_back({row, scratch.reason, fmt::to_string(fmt::join(texts, ","))});
    }
    return choice.wants_more(rows);
  });
}

}  // namespace lockstep
