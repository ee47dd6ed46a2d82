// Samples of the formats whose rows are named cells: delimited text and Parquet.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "core/error.h"
#include "core/suggest.h"
#include "worker/feed/criteo_columns.h"
#include "worker/feed/formats/column_names.h"
#include "worker/feed/formats/column_row.h"
#include "worker/feed/formats/header.h"
#include "worker/feed/formats/total_row.h"
#include "worker/feed/parquet/parquet_table.h"
#include "worker/survey/sample.h"

namespace lockstep {
namespace {

constexpr int kRowsCompared = 50;
constexpr int64_t kParquetCells = 4'000'000;
constexpr size_t kParquetBytes = size_t{64} << 20;
constexpr int64_t kParquetRowGroups = 32;

// The one of the delimiters that most often gives one width, above 1, and that width.
std::pair<char, size_t> usual_shape(std::string_view head, std::string_view delimiters) {
  std::map<std::pair<size_t, char>, int> rows_of_shape;
  for (const char delimiter : delimiters) {
    const Dialect dialect = {.delimiter = delimiter};
    FieldSplitter splitter(dialect, head);
    for (int i = 0; i < kRowsCompared && splitter.next(); ++i) {
      if (splitter.fields().size() > 1) ++rows_of_shape[{splitter.fields().size(), delimiter}];
    }
  }
  std::pair<char, size_t> best = {',', 0};
  int most = 0;
  for (const auto& [shape, rows] : rows_of_shape) {
    if (rows >= most) best = {shape.second, shape.first};
    most = std::max(most, rows);
  }
  return best;
}

// A bar or a semicolon may as well be inside cells, so a header that has the label goes first.
std::string likely_delimiters(std::string_view head, const std::string& label) {
  std::string usual = HeaderQuery().delimiters;
  for (const char delimiter : numbered_column(label, SIZE_MAX) ? "" : usual + ' ') {
    const Dialect dialect = {.delimiter = delimiter};
    const size_t width = usual_shape(head, {&delimiter, 1}).second;
    FieldSplitter splitter(dialect, head);
    for (int i = 0; i < kRowsCompared && splitter.next(); ++i) {
      const Cells cells = splitter.fields();
      if (cells.size() == width && ColumnNames({cells.begin(), cells.end()}).find(label)) {
        return {delimiter};
      }
    }
  }
  return usual;
}

// Gives numbered columns their names.
Header choose_columns(std::string_view head, const std::string& path,
                      std::vector<std::string>& names, std::string& format) {
  auto [delimiter, width] = usual_shape(head, likely_delimiters(head, names[0]));
  if (width == 0) std::tie(delimiter, width) = usual_shape(head, " ");
  if (width == 0) {
    throw InputError(
        "{} has no rows of delimited fields, nor libsvm lines, MultiSlot lines or pairs that name "
        "{}. For other layouts write the job by hand; docs/data.md has examples.",
        path, quote(names[0]));
  }
  if (width > kMaxColumns) throw_too_many_columns(path);
  HeaderQuery query = {.delimiters = {delimiter}};
  const bool opens_with_label = head.substr(0, head.find('\n')).find("label") != std::string::npos;
  format = delimiter == ' ' ? R"(csv { delimiter: " " )" : "csv {";
  if (width == criteo_columns().size() && names[0] == "label" && delimiter == '\t' &&
      !opens_with_label) {
    format = "criteo {";
    query.columns = criteo_columns();
  } else if (numbered_column(names[0], width)) {
    for (size_t i = 1; i <= width; ++i) query.columns.push_back(fmt::format("c{}", i));
    format += fmt::format(R"( columns: ["{}"] )", fmt::join(query.columns, R"(", ")"));
    for (std::string& name : names) {
      if (const auto column = numbered_column(name, width)) name = query.columns[*column];
    }
  }
  format += '}';
  query.needed = names;
  query.headerless_cure = "If the file has no header, give --label the column's number.";
  return find_header(query, head, path);
}

// Writes it into the format if some number, such as 1,234, can be read both ways.
DecimalMark choose_decimal_mark(const Header& header, std::string_view text, std::string& format) {
  if (!format.starts_with("csv")) return DecimalMark::kPoint;
  const DecimalMark likely = likely_decimal_mark(header.dialect);
  std::vector<size_t> columns(header.names.size());
  std::iota(columns.begin(), columns.end(), 0);
  const DecimalMark found = find_decimal_mark(header.dialect, text, columns);
  const auto is_ambiguous = [&](std::string_view field) {
    if (field.find_first_of(",.") == std::string_view::npos) return false;
    const Number with_comma = parse_number(trim(field), DecimalMark::kComma);
    const Number usual = parse_number(trim(field), likely);
    return with_comma.fault == nullptr &&
           (usual.fault != nullptr ||
            (found == DecimalMark::kComma && usual.value != with_comma.value));
  };
  bool needed = false;
  for (FieldSplitter splitter(header.dialect, text); !needed && splitter.next();) {
    needed = std::ranges::any_of(splitter.fields(), is_ambiguous);
  }
  // Beside numbers that have a point, 1,2 is a list.
  const bool has_both = found == DecimalMark::kUnknown && likely != DecimalMark::kUnknown;
  if (!needed && !has_both) return likely;
  const bool comma = !has_both && (found == DecimalMark::kComma || found == DecimalMark::kUnknown);
  format.insert(format.size() - 1, comma ? R"( decimal_mark: "," )" : R"( decimal_mark: "." )");
  format += "  # Check the mark: some numbers can be read both ways.";
  return comma ? DecimalMark::kComma : DecimalMark::kPoint;
}

}  // namespace

FileSample sample_delimited(TextPieces text, const std::string& path,
                            std::vector<std::string> names) {
  FileSample sample;
  const Header header = choose_columns(text.front(), path, names, sample.format);
  text.front().erase(0, header.bytes);
  sample.decimal_mark = choose_decimal_mark(header, text.front(), sample.format);
  for (const std::string& name : header.names) sample.columns.push_back({.name = name});
  const ColumnNames known(header.names);
  for (const std::string& name : names) {
    const std::optional<size_t> column = known.find(name);
    if (!column) {
      throw InputError("{} has no column {}. {}", path, quote(name), suggest(name, header.names));
    }
    sample.named.push_back(*column);
  }
  const size_t label = sample.named.front();
  for (const std::string& piece : text) {
    for (FieldSplitter splitter(header.dialect, piece); splitter.next();) {
      const Cells cells = splitter.fields();
      if (splitter.fault() != FieldSplitter::Fault::kNone ||
          !has_width(cells, header.names.size()) || is_total_row(cells, label)) {
        ++sample.odd_rows;
      } else if (trim(cells[label]) != header.names[label]) {
        for (size_t i = 0; i < header.names.size(); ++i) {
          sample.columns[i].add(trim(cells[i]), sample.decimal_mark);
        }
        ++sample.rows;
      }
    }
  }
  return sample;
}

FileSample sample_parquet(const std::string& path, const std::vector<std::string>& names) {
  const ParquetTable table(path);
  FileSample sample = {.format = "parquet {}", .decimal_mark = DecimalMark::kProbablyPoint};
  for (const int column : table.find(names)) sample.named.push_back(column);
  std::vector<int> readable;
  for (const ParquetColumn& column : table.columns()) {
    if (column.unreadable_type.empty()) readable.push_back(static_cast<int>(sample.columns.size()));
    SampledColumn& sampled = sample.columns.emplace_back();
    sampled.name = column.name;
    if (column.is_list) sampled.separator = kListSeparator;
    if (!column.unreadable_type.empty()) {
      sampled.separator.clear();
      sampled.fault = "has the type " + quote(column.unreadable_type);
    }
  }
  for (const RowGroup& group : table.row_groups()) sample.estimated_file_rows += group.rows;
  const int64_t groups = std::ssize(table.row_groups());
  const int64_t wanted = std::max<int64_t>(kParquetCells / std::ssize(readable), 1);
  size_t bytes = 0;
  const int64_t taken =
      sample.estimated_file_rows <= wanted ? groups : std::min(groups, kParquetRowGroups);
  for (int64_t i = 0; i < taken && bytes < kParquetBytes; ++i) {
    const int64_t goal = sample.estimated_file_rows <= wanted ? wanted : wanted * (i + 1) / taken;
    table.read(i * groups / taken, readable, [&](int64_t /*row*/, Cells cells) {
      for (size_t at = 0; at < cells.size(); ++at) {
        SampledColumn& column = sample.columns[readable[at]];
        bytes += cells[at].size();
        column.add(column.separator.empty() ? trim(cells[at]) : cells[at], sample.decimal_mark);
      }
      return ++sample.rows < goal && bytes < kParquetBytes / taken * (i + 1);
    });
  }
  return sample;
}

}  // namespace lockstep
