#include "data/formats/header.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/suggest.h"
#include "base/text/decoder.h"
#include "base/text/other_formats.h"
#include "data/formats/column_names.h"
#include "data/formats/column_row.h"
#include "job/limits.h"
#include "job/schema.h"
#include "proto/data.pb.h"

namespace lockstep {
namespace {

constexpr int kRowsSearchedForMark = 1000;

struct SampledRow {
  // Trimmed, and without the empty ones at the end.
  std::vector<std::string> fields;
  size_t width = 0;
  int64_t line = 0;
  size_t end = 0;
  bool is_text = true;
};

struct Sample {
  Dialect dialect;
  std::vector<SampledRow> rows;
};

Sample sample_rows(const HeaderQuery& query, const std::string& delimiter, std::string_view head) {
  Sample sample = {query.dialect};
  sample.dialect.delimiter = delimiter;
  FieldSplitter splitter(sample.dialect, head);
  while (std::ssize(sample.rows) < kRowsInspected && splitter.next()) {
    SampledRow& row = sample.rows.emplace_back();
    for (const std::string_view field : splitter.fields()) row.fields.emplace_back(trim(field));
    row.width = row.fields.size();
    while (!row.fields.empty() && row.fields.back().empty()) row.fields.pop_back();
    row.line = splitter.line() + 1;
    row.end = splitter.offset();
    row.is_text = splitter.fault() != FieldSplitter::Fault::kNotUtf8;
  }
  return sample;
}

std::vector<std::string> names_missing(const SampledRow& row,
                                       const std::vector<std::string>& wanted) {
  const ColumnNames present(row.fields);
  std::vector<std::string> missing;
  for (const std::string& name : wanted) {
    if (!present.find(name)) missing.push_back(name);
  }
  return missing;
}

// A title fills few of the header's columns. Skipping a fuller line could lose a row.
bool is_title(const SampledRow& row, const SampledRow& header) {
  const size_t filled = row.fields.size() - std::ranges::count(row.fields, "");
  return row.width < header.fields.size() || 2 * filled <= header.fields.size();
}

// The line, of those that only titles precede, that lacks the fewest of the wanted names.
struct Candidate {
  const Sample* sample = nullptr;
  const SampledRow* row = nullptr;
  std::vector<std::string> missing;
};

Candidate best_header(const std::vector<Sample>& samples, const std::vector<std::string>& wanted) {
  Candidate best;
  const auto cost = [](const SampledRow& row, const std::vector<std::string>& missing) {
    return std::tuple(missing.size(), row.line, -std::ssize(row.fields));
  };
  for (const Sample& sample : samples) {
    for (auto row = sample.rows.begin(); row != sample.rows.end(); ++row) {
      const auto above = [&](const SampledRow& other) { return is_title(other, *row); };
      if (!std::all_of(sample.rows.begin(), row, above)) continue;
      std::vector<std::string> missing = names_missing(*row, wanted);
      if (best.row == nullptr || cost(*row, missing) < cost(*best.row, best.missing)) {
        best = {&sample, &*row, std::move(missing)};
      }
    }
  }
  return best;
}

void require_text_row(const HeaderQuery& query, const SampledRow& row, const std::string& file) {
  if (!row.is_text)
    throw InputError("{}:{}: the line {}.", file, row.line, misfit_of(query.encoding));
}

Header accept_header(const HeaderQuery& query, const Candidate& header, const std::string& file) {
  require_text_row(query, *header.row, file);
  if (header.row->width > kMaxColumns)
    throw_too_many_columns(fmt::format("{}:{}", file, header.row->line));
  const std::vector<std::string>& names = header.row->fields;
  const ColumnNames columns(names);
  for (const std::string& name : query.needed) {
    if (columns.is_ambiguous(name)) {
      throw InputError("{}:{}: the header has more than one column {}. Rename the others.", file,
                       header.row->line, quote(name));
    }
  }
  return {header.sample->dialect, names, header.row->end};
}

[[noreturn]] void refuse_header(const HeaderQuery& query, const Candidate& header,
                                std::string_view head, const std::string& file) {
  for (const SampledRow& row : header.sample->rows) require_text_row(query, row, file);
  refuse_if_other_format(head, file);
  const std::string place = fmt::format("{}:{}", file, header.row->line);
  if (header.row->width > kMaxColumns) throw_too_many_columns(place);
  std::string message;
  for (size_t i = 0; i < std::min<size_t>(header.missing.size(), 5); ++i) {
    message += fmt::format("{} has no column {}. {}", i == 0 ? "" : " It", quote(header.missing[i]),
                           suggest(header.missing[i], header.row->fields));
    if (header.missing.size() == query.needed.size()) {
      message += " " + query.headerless_cure;
      break;
    }
  }
  throw InputError("{}:{}: the header{}", file, header.row->line, message);
}

// Whether rows of this width put the needed columns in one place, whichever others they lack.
bool is_plain_width(const HeaderQuery& query, size_t width) {
  const auto needed_without_first = [&](const auto& columns) {
    std::vector<bool> needed;
    size_t absent = query.columns.size() - width;
    for (const std::string& name : columns) {
      const bool optional = std::ranges::count(query.optional, name) > 0;
      if (optional && absent > 0) {
        --absent;
      } else {
        needed.push_back(!optional);
      }
    }
    return needed;
  };
  const std::vector<bool> from_end = needed_without_first(query.columns | std::views::reverse);
  return needed_without_first(query.columns) == std::vector(from_end.rbegin(), from_end.rend());
}

// How well a delimiter cuts rows into these columns. The greater is the better.
struct Fit {
  const Sample* sample = nullptr;
  int64_t rows = 0;
  bool is_separator = false;
  DelimiterDoubt doubt;

  bool beats(const Fit& other) const {
    if (rows != other.rows) return rows > other.rows;
    if (rows == 0 || sample == other.sample) return false;
    return std::tie(is_separator, doubt) < std::tie(other.is_separator, other.doubt);
  }
};

Fit best_fit(const HeaderQuery& query, const std::vector<Sample>& samples, std::string_view head,
             const std::vector<std::string>& names) {
  const size_t width = names.size();
  const auto first_width = [](const Sample& sample) {
    return sample.rows.empty() ? 0 : sample.rows[0].width;
  };
  // If none fits, the rows' message is clearest with this one.
  Fit best = {&*std::ranges::max_element(samples, {}, first_width)};
  for (const Sample& sample : samples) {
    Fit fit = {&sample, std::ranges::count_if(sample.rows, [&](const SampledRow& row) {
                 return row.fields.size() <= width && width <= row.width;
               })};
    if (fit.rows == 0) continue;
    fit.is_separator = std::ranges::count(query.separators, sample.dialect.delimiter) > 0;
    fit.doubt = doubt_of(sample.dialect, head, ColumnNames(names).find(query.label));
    // One column has no delimiter to tell by.
    if (width == 1) fit.doubt = {};
    if (fit.beats(best)) best = fit;
  }
  return best;
}

// A spreadsheet pads a title to the table's width. With no header below it, it could be a row.
void refuse_padded_title(const HeaderQuery& query, const Sample& sample,
                         const std::vector<std::string>& names, const std::string& file) {
  const auto is_lone = [](const SampledRow& row) { return row.fields.size() == 1; };
  const auto rows = std::ranges::find_if_not(sample.rows, is_lone);
  if (names.size() < 3 || rows == sample.rows.begin() || rows == sample.rows.end()) return;
  const SampledRow& first = sample.rows.front();
  const std::string& text = first.fields.front();
  const auto is_like_it = [&](const SampledRow& row) {
    return is_lone(row) || (!row.fields.empty() && row.fields.front() == text);
  };
  if (first.width < names.size() || std::any_of(rows, sample.rows.end(), is_like_it) ||
      parse_number(text, DecimalMark::kPoint).fault == nullptr ||
      (text.find(' ') == std::string::npos && names.front() != query.label)) {
    return;
  }
  throw InputError(
      "{}:{}: {} looks like a title, but could be a row, since no header follows. Remove the line, "
      "or add a header.",
      file, first.line, quote(text));
}

// Chooses the delimiter that gives the most rows the expected width.
Header without_header(const HeaderQuery& query, const std::vector<Sample>& samples,
                      std::string_view head, const std::string& file) {
  const size_t width = query.columns.size();
  std::vector<std::string> names = query.columns;
  Fit best = best_fit(query, samples, head, names);
  Header header = {best.sample->dialect, names, 0};
  for (const std::string& name : query.optional) {
    std::erase(names, name);
    const Fit narrow = best_fit(query, samples, head, names);
    // Any delimiter that the rows lack gives them one column.
    if (names.size() == 1 ? narrow.rows <= best.rows : !narrow.beats(best)) continue;
    best = narrow;
    header = {narrow.sample->dialect, names, 0};
  }
  if (!is_plain_width(query, header.names.size())) {
    throw InputError(
        "{}: rows have {} fields, but the job has {} columns, and any of {} may be the missing "
        "ones. Add a header, or leave all of those out.",
        file, header.names.size(), width, quote(fmt::to_string(fmt::join(query.optional, ", "))));
  }
  refuse_padded_title(query, *best.sample, header.names, file);
  if (best.rows > 0) return header;
  refuse_if_other_format(head, file);
  const Fit narrow = best_fit(query, samples, head, std::vector<std::string>(width - 1));
  if (narrow.rows > 0 && narrow.sample->rows.size() > 1) {
    throw InputError(
        "{}:{}: rows have {} fields, but the job has {} columns. If the label {} is the missing "
        "one, the file can only be given to `predict`.",
        file, narrow.sample->rows[0].line, width - 1, width, quote(query.label));
  }
  return header;
}

Header find_own_header(const HeaderQuery& query, std::string_view head, const std::string& file) {
  std::vector<Sample> samples;
  for (const std::string& delimiter : query.delimiters) {
    samples.push_back(sample_rows(query, delimiter, head));
  }
  // Where a header is optional, only a line with all the names is taken for one.
  std::vector<std::string> wanted = query.columns.empty() ? query.needed : query.columns;
  for (const std::string& name : query.optional) std::erase(wanted, name);
  const Candidate header = best_header(samples, wanted);
  if (header.row == nullptr) return {samples.front().dialect, query.columns, 0};
  if (header.missing.empty()) return accept_header(query, header, file);
  if (!query.columns.empty()) return without_header(query, samples, head, file);
  // A title may well have one of the names among its words.
  if (query.tries_any_delimiter && wanted.size() > 1) {
    std::vector<Sample> last = {sample_rows(query, " ", head)};
    const std::string beside = delimiter_beside(head, wanted.front());
    if (!beside.empty()) last.push_back(sample_rows(query, beside, head));
    const Candidate other = best_header(last, wanted);
    if (other.row != nullptr && other.missing.empty()) return accept_header(query, other, file);
  }
  refuse_header(query, header, head, file);
}

}  // namespace

HeaderQuery header_query(const Data& data, const ColumnRules& rules) {
  const Data::Csv& csv = data.csv();
  HeaderQuery query;
  query.dialect.quoting = !csv.has_quotes() || csv.quotes();
  if (!data.label().empty()) query.label = data.label(0).name();
  if (!csv.delimiter().empty()) {
    query.delimiters = {csv.delimiter()};
    query.tries_any_delimiter = false;
  }
  query.dialect.comment = csv.comment();
  query.dialect.backslash_escapes = csv.backslash_escapes();
  query.encoding = data.encoding();
  for (const SparseField& field : rules.schema.sparse) {
    if (field.reads_list()) query.separators.push_back(rules.several.at(field.name).separator);
  }
  for (const DenseField& field : rules.schema.dense) {
    if (rules.several.contains(field.name))
      query.separators.push_back(rules.several.at(field.name).separator);
  }
  query.columns.assign(csv.columns().begin(), csv.columns().end());
  if (data.has_criteo()) {
    query.delimiters = {"\t", ",", ";", "|", "\1"};
    query.columns = criteo_columns();
  }
  query.needed = rules.needed;
  query.optional = rules.optional;
  return query;
}

Header find_header(const HeaderQuery& query, std::string_view head, const std::string& file) {
  const ColumnNames in_folders(all_column_names({}, folder_columns_of(file)));
  HeaderQuery own = query;
  std::erase_if(own.needed, [&](const auto& name) { return in_folders.find(name).has_value(); });
  Header header = find_own_header(own, head, file);
  header.beside = columns_beside(file, header.names);
  const std::vector<std::string> names = all_column_names(header.names, header.beside);
  const ColumnNames known(names);
  for (const std::string& name : query.needed) {
    if (header.names.empty() || known.find(name)) continue;
    throw InputError("{} has no column {}. {}", file, quote(name), suggest(name, names));
  }
  return header;
}

void throw_too_many_columns(const std::string& place) {
  throw InputError(
      "{}: there are more columns or slots than the limit of {}. Save the rows with fewer, or put "
      "many values in one.",
      place, kMaxColumns);
}

DecimalMark likely_decimal_mark(const Dialect& dialect) {
  return dialect.delimiter == ";" ? DecimalMark::kUnknown : DecimalMark::kProbablyPoint;
}

DecimalMark find_decimal_mark(const Dialect& dialect, std::string_view rows,
                              const std::vector<size_t>& columns) {
  bool point = false;
  bool comma = false;
  FieldSplitter splitter(dialect, rows);
  for (int row = 0; row < kRowsSearchedForMark && splitter.next(); ++row) {
    for (const size_t column : columns) {
      const std::string_view text =
          column < splitter.fields().size() ? trim(splitter.fields()[column]) : "";
      if (text.find_first_of(",.") == std::string_view::npos) continue;
      const bool with_point = parse_number(text, DecimalMark::kPoint).fault == nullptr;
      const bool with_comma = parse_number(text, DecimalMark::kComma).fault == nullptr;
      point |= with_point && !with_comma;
      comma |= with_comma && !with_point;
    }
  }
  if (point == comma) return point ? DecimalMark::kUnknown : likely_decimal_mark(dialect);
  return point ? DecimalMark::kPoint : DecimalMark::kComma;
}

}  // namespace lockstep
