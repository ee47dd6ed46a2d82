#include "worker/feed/formats/header.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "core/error.h"
#include "core/suggest.h"
#include "worker/feed/formats/column_names.h"
#include "worker/feed/input_limits.h"

namespace lockstep {
namespace {

constexpr size_t kRowsInspected = 50;
constexpr int kRowsSearchedForMark = 1000;

struct SampledRow {
  // Trimmed, and without the empty ones at the end.
  std::vector<std::string> fields;
  size_t width = 0;
  int64_t line = 0;
  size_t end = 0;
};

struct Sample {
  Dialect dialect;
  std::vector<SampledRow> rows;
};

Sample sample_rows(const HeaderQuery& query, char delimiter, std::string_view head) {
  Sample sample;
  sample.dialect = {delimiter, query.quoting, query.comment};
  FieldSplitter splitter(sample.dialect, head);
  while (sample.rows.size() < kRowsInspected && splitter.next()) {
    SampledRow& row = sample.rows.emplace_back();
    for (const std::string_view field : splitter.fields()) row.fields.emplace_back(trim(field));
    row.width = row.fields.size();
    while (!row.fields.empty() && row.fields.back().empty()) row.fields.pop_back();
    row.line = splitter.line() + 1;
    row.end = splitter.offset();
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

Header accept_header(const HeaderQuery& query, const Candidate& header, const std::string& file) {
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
                                const std::string& file) {
  const std::string place = fmt::format("{}:{}", file, header.row->line);
  if (header.row->width > kMaxColumns) throw_too_many_columns(place);
  std::string message = place + ": the header";
  for (size_t i = 0; i < std::min<size_t>(header.missing.size(), 5); ++i) {
    message += fmt::format("{} has no column {}. {}", i == 0 ? "" : " It", quote(header.missing[i]),
                           suggest(header.missing[i], header.row->fields));
    if (header.missing.size() == query.needed.size()) {
      message += " " + query.headerless_cure;
      break;
    }
  }
  throw InputError("{}", message);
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

// Chooses the delimiter that gives the most rows the expected width.
Header without_header(const HeaderQuery& query, const std::vector<Sample>& samples,
                      const std::string& file) {
  const auto rows_fitting = [](const Sample& sample, size_t width) {
    return std::ranges::count_if(sample.rows, [&](const SampledRow& row) {
      return row.fields.size() <= width && width <= row.width;
    });
  };
  const auto best_for = [&](size_t width) -> const Sample& {
    return *std::ranges::max_element(samples, {}, [&](const Sample& sample) {
      return std::pair(rows_fitting(sample, width), sample.rows.empty() ? 0 : sample.rows[0].width);
    });
  };
  const size_t width = query.columns.size();
  const Sample& whole = best_for(width);
  Header header = {whole.dialect, query.columns, 0};
  auto most_rows = rows_fitting(whole, width);
  std::vector<std::string> names = query.columns;
  for (const std::string& name : query.optional) {
    std::erase(names, name);
    const Sample& narrow = best_for(names.size());
    if (rows_fitting(narrow, names.size()) <= most_rows) continue;
    most_rows = rows_fitting(narrow, names.size());
    header = {narrow.dialect, names, 0};
  }
  if (!is_plain_width(query, header.names.size())) {
    throw InputError(
        "{}: rows have {} fields, but the job has {} columns, and any of {} may be the missing "
        "ones. Add a header, or leave all of those out.",
        file, header.names.size(), width, quote(fmt::to_string(fmt::join(query.optional, ", "))));
  }
  const Sample& narrow = best_for(width - 1);
  if (most_rows == 0 && rows_fitting(narrow, width - 1) > 0 && narrow.rows.size() > 1) {
    throw InputError(
        "{}:{}: rows have {} fields, but the job has {} columns. If the label {} is the missing "
        "one, the file can only be given to `predict`.",
        file, narrow.rows[0].line, width - 1, width, quote(query.label));
  }
  return header;
}

}  // namespace

Header find_header(const HeaderQuery& query, std::string_view head, const std::string& file) {
  std::vector<Sample> samples;
  for (const char delimiter : query.delimiters) {
    samples.push_back(sample_rows(query, delimiter, head));
  }
  // Where a header is optional, only a line with all the names is taken for one.
  std::vector<std::string> wanted = query.columns.empty() ? query.needed : query.columns;
  for (const std::string& name : query.optional) std::erase(wanted, name);
  const Candidate header = best_header(samples, wanted);
  if (header.row == nullptr) return {samples.front().dialect, query.columns, 0};
  if (header.missing.empty()) return accept_header(query, header, file);
  if (!query.columns.empty()) return without_header(query, samples, file);
  const std::vector<Sample> last = {sample_rows(query, query.last_resort, head)};
  const Candidate other = best_header(last, wanted);
  // A title may well have one of the names among its words.
  if (other.row == nullptr || !other.missing.empty() || wanted.size() < 2) {
    refuse_header(query, header, file);
  }
  return accept_header(query, other, file);
}

void throw_too_many_columns(const std::string& place) {
  throw InputError(
      "{}: there are more columns or slots than the limit of {}. Save the rows with fewer, or put "
      "many values in one.",
      place, kMaxColumns);
}

DecimalMark likely_decimal_mark(const Dialect& dialect) {
  return dialect.delimiter == ';' ? DecimalMark::kUnknown : DecimalMark::kProbablyPoint;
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
