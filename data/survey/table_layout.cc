#include "data/survey/table_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/text/other_formats.h"
#include "data/formats/column_names.h"
#include "data/survey/draft_text.h"
#include "data/survey/sample.h"
#include "job/limits.h"
#include "job/schema.h"

namespace lockstep {
namespace {

// The width above 1 that a delimiter gives most of the first rows, and how many those are.
struct Shape {
  std::string delimiter;
  size_t width = 0;
  int rows = 0;
  // One of those rows has the label's name.
  bool has_header = false;
  // Every cell between two others is empty, as if "||" had been cut at each bar.
  bool is_half_empty = true;
};

Shape shape_of(std::string_view head, const std::string& delimiter, const std::string& label) {
  const Dialect dialect = {.delimiter = delimiter};
  std::map<size_t, Shape> shapes;
  FieldSplitter splitter(dialect, head);
  for (int i = 0; i < kRowsInspected && splitter.next(); ++i) {
    const Cells cells = splitter.fields();
    if (cells.size() < 2) continue;
    Shape& shape = shapes.try_emplace(cells.size(), Shape{delimiter, cells.size()}).first->second;
    ++shape.rows;
    shape.has_header |= ColumnNames({cells.begin(), cells.end()}).find(label).has_value();
    shape.is_half_empty &= cells.size() % 2 == 1;
    for (size_t at = 1; at < cells.size(); at += 2) shape.is_half_empty &= cells[at].empty();
  }
  Shape best = {.delimiter = delimiter, .is_half_empty = false};
  for (const auto& [width, shape] : shapes) {
    if (shape.rows >= best.rows) best = shape;
  }
  return best;
}

struct Choice {
  Shape shape;
  // The reader would not find it, or might find another.
  bool must_be_stated = false;
};

// A bar or a semicolon may as well be inside cells, so a header that has the label goes first.
Choice choose_delimiter(std::string_view head, const std::string& label) {
  const std::optional<size_t> number = numbered_column(label, SIZE_MAX);
  std::vector<Shape> shapes;
  for (const std::string& delimiter : usual_delimiters()) {
    const Shape& shape = shapes.emplace_back(shape_of(head, delimiter, label));
    if (delimiter == "|" && shape.is_half_empty) return {shape_of(head, "||", label), true};
    if (!shape.has_header || number) continue;
    const std::string beside = delimiter_beside(head, label);
    // Such as "|~|".
    if (delimiter == "|" && beside.size() > 2 && is_wrapped(beside, '|', '|')) {
      const Shape longer = shape_of(head, beside, label);
      if (longer.rows >= shape.rows) return {longer, true};
    }
    return {shape};
  }
  const Shape spaces = shape_of(head, " ", label);
  if (!number) {
    const std::string beside = delimiter_beside(head, label);
    const Shape other = beside.empty() ? Shape() : shape_of(head, beside, label);
    if (other.has_header && other.rows > 1) return {other, true};
    if (spaces.has_header) return {spaces, true};
  }
  const int most = std::ranges::max(shapes, {}, &Shape::rows).rows;
  if (most == 0) return {spaces, true};
  // A few rows may be bad.
  std::erase_if(shapes, [&](const Shape& shape) { return shape.rows * 10 < most * 9; });
  const auto doubt = [&](const Shape& shape) {
    return std::tuple(number >= shape.width, doubt_of({.delimiter = shape.delimiter}, head, number),
                      -shape.rows, number != shape.width - 1, -static_cast<int64_t>(shape.width));
  };
  const Shape best = std::ranges::min(shapes, {}, doubt);
  return {best, std::ranges::count(shapes, best.width, &Shape::width) > 1};
}

// The way of quoting that leaves the fewest rows broken, and RFC 4180 if it can be.
Dialect choose_quoting(std::string_view text, const Shape& shape) {
  // Hive quotes nothing, and has no line break in a value.
  const bool is_hive = shape.delimiter == "\1";
  const auto faults = [&](const Dialect& dialect) {
    int64_t lines = 0;
    for (FieldSplitter splitter(dialect, text); splitter.next();) {
      if (splitter.fault() != FieldSplitter::Fault::kNone || (is_hive && splitter.spans_lines()) ||
          splitter.fields().size() != shape.width) {
        lines += 1 + std::ranges::count(splitter.row(), '\n');
      }
    }
    return lines;
  };
  std::vector<Dialect> dialects = {{.delimiter = shape.delimiter}};
  if (text.find(R"(\")") != std::string_view::npos) {
    dialects.push_back({.delimiter = shape.delimiter, .backslash_escapes = true});
  }
  if (is_hive && text.find('"') != std::string_view::npos) {
    dialects.push_back({.delimiter = shape.delimiter, .quoting = false});
  }
  return dialects.size() == 1 ? dialects[0] : std::ranges::min(dialects, {}, faults);
}

// As pandas names the columns of an array: 0, 1, 2 and so on, after any index.
bool has_counting_header(const Dialect& dialect, std::string_view head) {
  FieldSplitter splitter(dialect, head);
  if (!splitter.next()) return false;
  const Cells cells = splitter.fields().subspan(is_blank(splitter.fields()[0]) ? 1 : 0);
  for (size_t i = 0; i < cells.size(); ++i) {
    if (trim(cells[i]) != std::to_string(i)) return false;
  }
  return cells.size() > (cells.size() == splitter.fields().size() ? 3 : 1);
}

std::string dialect_text(const Dialect& dialect, bool with_delimiter) {
  std::string text;
  if (with_delimiter) text += " delimiter: " + job_literal(dialect.delimiter);
  if (!dialect.quoting) text += " quotes: false";
  if (dialect.backslash_escapes) text += " backslash_escapes: true";
  return text;
}

// Gives numbered columns their names.
Header choose_columns(std::string_view head, const std::string& path, const Choice& choice,
                      std::vector<std::string>& names, std::string& format) {
  const auto& [delimiter, width, rows, has_header, is_half_empty] = choice.shape;
  HeaderQuery query = {.delimiters = {delimiter}, .dialect = choose_quoting(head, choice.shape)};
  const bool is_criteo =
      width == criteo_columns().size() && names[0] == "label" && delimiter == "\t" && !has_header;
  std::string settings = dialect_text(query.dialect, choice.must_be_stated);
  if (is_criteo) {
    query.columns = criteo_columns();
  } else if (numbered_column(names[0], width) && !has_counting_header(query.dialect, head)) {
    for (size_t i = 1; i <= width; ++i) query.columns.push_back(fmt::format("c{}", i));
    settings += fmt::format(R"( columns: ["{}"])", fmt::join(query.columns, R"(", ")"));
    for (std::string& name : names) {
      if (const auto column = numbered_column(name, width)) name = query.columns[*column];
    }
  }
  format = is_criteo ? "criteo {}" : "csv {" + settings + (settings.empty() ? "}" : " }");
  query.needed = names;
  query.headerless_cure =
      "If the file has no header, name columns by their numbers, as in --label 1.";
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

TextTableLayout find_table_layout(std::string_view text, const std::string& path,
                                  const std::string& delimiter, std::vector<std::string>& names) {
  const Choice choice = delimiter.empty() ? choose_delimiter(text, names[0])
                                          : Choice{shape_of(text, delimiter, names[0]), true};
  if (delimiter.empty()) refuse_if_other_format(text, path);
  if (choice.shape.width == 0) {
    throw InputError(
        "{} has no rows of delimited fields, nor libsvm, libffm or MultiSlot lines or pairs that "
        "name {}. Give an unusual delimiter as --delimiter. For other layouts write the job by "
        "hand; docs/data.md has examples.",
        path, quote(names[0]));
  }
  if (choice.shape.width > kMaxColumns) throw_too_many_columns(path);
  TextTableLayout layout;
  layout.header = choose_columns(text, path, choice, names, layout.format);
  layout.decimal_mark =
      choose_decimal_mark(layout.header, text.substr(layout.header.bytes), layout.format);
  return layout;
}

}  // namespace lockstep
