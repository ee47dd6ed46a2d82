#include <algorithm>
#include <bitset>
#include <map>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text/decoder.h"
#include "base/text/encoding.h"
#include "base/text/other_formats.h"
#include "data/formats/column_names.h"
#include "data/formats/column_row.h"
#include "data/formats/header.h"
#include "data/formats/json_lines.h"
#include "data/formats/rounded_ids.h"
#include "data/formats/total_row.h"
#include "proto/data.pb.h"

namespace lockstep {
namespace {

constexpr const char* kUnclosedQuote =
    R"(a quote opens a field and never closes. Write a quote inside a quoted field as "", or read )"
    "a file that quotes nothing as csv { quotes: false }";
constexpr const char* kTextAfterQuote =
    R"(text follows a field's closing quote. Write a quote inside a quoted field as "", or read )"
    "a file that quotes nothing as csv { quotes: false }";
constexpr const char* kSwallowedRows =
    "a quoted field runs over lines that look like rows of their own. Read the file as "
    "csv { quotes: false } if they are, and with quotes: true if they are one value";
constexpr const char* kBackslashQuote =
    R"(a quote inside a quoted field is written \", as Spark writes CSV. Read the file as )"
    "csv { backslash_escapes: true }";
constexpr const char* kReorderedHeader =
    "the header comes again, with the columns in another order. Keep the files apart, and list "
    "each";

class DelimitedParser final : public RowParser {
 public:
  DelimitedParser(const ColumnRules& rules, const Header& header, DecimalMark decimal_mark,
                  bool trusts_quotes, const std::string& encoding)
      : predicting_(rules.predicting && !rules.schema.is_catalogue),
        trusts_quotes_(trusts_quotes),
        misfit_("the row " + misfit_of(encoding)),
        dialect_(header.dialect),
        writer_(rules, header.names, header.beside, decimal_mark),
        columns_(header.names) {
    const auto label = std::ranges::find_if(rules.schema.dense, &DenseField::is_label);
    if (label != rules.schema.dense.end()) label_ = columns_.find(label->name);
    // Names such as 0 and 1, or a and b, could well be values.
    const auto is_word = [](const std::string& name) {
      return name.size() > 2 && parse_number(name, DecimalMark::kPoint).fault != nullptr;
    };
    if (std::ranges::none_of(header.names, is_word)) return;
    for (const std::string& name : header.names) initials_.set(initial_of(name));
  }

  bool rows_may_span_lines() const override { return dialect_.quoting; }

  size_t row_boundary(std::string_view text, size_t target) const override {
    return delimited_row_boundary(dialect_, text, target);
  }

  void parse(std::string_view text, const RowChoice& choice, ParsedRows& rows) const override {
    FieldSplitter splitter(dialect_, text);
    // A prediction is owed for each row.
    if (predicting_) splitter.keep_empty_rows();
    ColumnRowWriter::Scratch scratch = {.ascii = splitter.ascii()};
    while (choice.wants_more(rows) && splitter.next()) {
      if (repeats_header(splitter.fields(), writer_.names())) continue;
      if (const char* danger = danger_to_other_rows(splitter)) {
        rows.bad.push_back(
            {splitter.line(), blame_quotes(splitter, danger), std::string(splitter.row()), true});
        continue;
      }
      if (!choice.keeps(splitter.line())) continue;
      if (predicting_ && std::ranges::all_of(splitter.fields(), is_blank)) warn_of_empty_row();
      if (rows.starts.size() == kRowsBeforeEstimate) reserve(rows, splitter.offset(), text.size());
      if (!is_well_formed(splitter, scratch.reason) ||
          !writer_.append(splitter.fields(), scratch, rows)) {
        rows.bad.push_back({splitter.line(), scratch.reason, std::string(splitter.row()), false});
      }
    }
  }

 private:
  static constexpr size_t kRowsBeforeEstimate = 16;

  void reserve(ParsedRows& rows, size_t bytes_done, size_t bytes) const {
    const size_t estimate = rows.starts.size() * bytes / bytes_done * 9 / 8;
    // The first rows may be far shorter than the others.
    rows.starts.reserve(std::min(estimate, bytes / 4));
    rows.words.reserve(std::min(estimate * writer_.fixed_words(), bytes));
  }

  void warn_of_empty_row() const {
    std::call_once(warned_, [] {
      log_warning(
          "a row has delimiters but no values. It gets a score, with every value missing; remove "
          "such rows if a spreadsheet left them.");
    });
  }

  static size_t initial_of(std::string_view text) {
    return text.empty() ? 0 : static_cast<unsigned char>(text.front()) | 0x20;
  }

  bool reorders_header(Cells cells) const {
    const size_t width = writer_.names().size();
    if (width < 2 || cells.size() != width || !initials_[initial_of(trim(cells[0]))]) return false;
    std::set<size_t> named;
    bool moved = false;
    for (size_t i = 0; i < width; ++i) {
      const std::optional<size_t> column = columns_.find(std::string(trim(cells[i])));
      if (!column || !named.insert(*column).second) return false;
      moved |= *column != i;
    }
    return moved;
  }

  // As where one value of an unquoted file begins with a quote, and a later one ends with one.
  bool holds_whole_rows(std::string_view row) const {
    const Dialect plain = {dialect_.delimiter, false, dialect_.comment};
    const size_t width = writer_.names().size();
    ColumnRowWriter::Scratch scratch;
    ParsedRows trial;
    size_t others = 0;
    bool last_fits = false;
    for (FieldSplitter lines(plain, row); lines.next();) {
      trial.words.clear();
      last_fits = lines.fields().size() == width;
      if (!last_fits || !writer_.append(lines.fields(), scratch, trial)) ++others;
    }
    return width > 1 && last_fits && trial.starts.size() > std::max<size_t>(others, 1);
  }

  const char* blame_quotes(const FieldSplitter& splitter, const char* usual) const {
    const bool is_spark =
        !dialect_.backslash_escapes && splitter.row().find(R"(\")") != std::string_view::npos;
    return is_spark ? kBackslashQuote : usual;
  }

  // Null unless skipping this row would lose or misread others.
  const char* danger_to_other_rows(const FieldSplitter& splitter) const {
    if (splitter.fault() == FieldSplitter::Fault::kUnclosedQuote) return kUnclosedQuote;
    if (!splitter.spans_lines()) {
      return reorders_header(splitter.fields()) ? kReorderedHeader : nullptr;
    }
    if (splitter.fault() == FieldSplitter::Fault::kTextAfterQuote) return kTextAfterQuote;
    return !trusts_quotes_ && holds_whole_rows(splitter.row()) ? kSwallowedRows : nullptr;
  }

  bool is_well_formed(const FieldSplitter& splitter, std::string& reason) const {
    if (splitter.fault() == FieldSplitter::Fault::kTooManyFields) {
      reason = fmt::format("the row has more fields than the limit of {}", kMaxColumns);
      return false;
    }
    if (splitter.fault() != FieldSplitter::Fault::kNone) {
      const bool is_text = splitter.fault() != FieldSplitter::Fault::kNotUtf8;
      reason = is_text ? blame_quotes(splitter, kTextAfterQuote) : misfit_;
      return false;
    }
    const std::vector<std::string>& names = writer_.names();
    const Cells cells = splitter.fields();
    if (has_width(cells, names.size())) {
      if (!is_total_row(cells, label_)) return true;
      reason = "the row looks like a spreadsheet's total, and not data";
      return false;
    }
    const std::string& delimiter = dialect_.delimiter;
    reason = fmt::format(
        "the row has {} fields separated by {}, but there are {} columns. {}", cells.size(),
        delimiter.size() == 1 ? fmt::format("{:?}", delimiter[0]) : quote(delimiter), names.size(),
        cells.size() < names.size()
            ? "It ends before " + quote(names[cells.size()])
            : blame_quotes(splitter, "Put a value that holds the delimiter in double quotes"));
    if (cells.size() == 1) reason += ". A note is skipped only above a header, or as a comment";
    return false;
  }

  bool predicting_;
  bool trusts_quotes_;
  std::string misfit_;
  Dialect dialect_;
  ColumnRowWriter writer_;
  ColumnNames columns_;
  // Of the columns' names, so that most rows need one look to be known as no header.
  std::bitset<256> initials_;
  std::optional<size_t> label_;
  mutable std::once_flag warned_;
};

class DelimitedFormat final : public RowFormat {
 public:
  DelimitedFormat(const Data& data, const BatchSchema& schema, bool labels_optional)
      : is_criteo_(data.has_criteo()),
        is_json_(data.has_jsonl()),
        rules_(data, schema, labels_optional),
        json_(rules_, data.encoding()),
        query_(header_query(data, rules_)) {
    const Data::Csv& csv = data.csv();
    if (csv.decimal_mark() == ".") decimal_mark_ = DecimalMark::kPoint;
    if (csv.decimal_mark() == ",") decimal_mark_ = DecimalMark::kComma;
    if (csv.has_quotes()) quotes_ = csv.quotes();
  }

  FileLayout inspect(std::string_view head, const std::string& name) const override {
    if (is_json_lines(head) || (is_json_ && trim(without_bom(head)).starts_with('{'))) {
      return json_.inspect(head, name);
    }
    HeaderQuery query = query_;
    // Criteo's own files have no quotes, and so can be cut without reading them first.
    query.dialect.quoting =
        quotes_.value_or(!is_criteo_ || head.find('"') != std::string_view::npos);
    const Header header = find_header(query, head, name);
    refuse_unsplit_arrays(header, head, name);
    const DecimalMark mark = decimal_mark_ ? *decimal_mark_ : infer_decimal_mark(header, head);
    require_full_ids(rules_, header, head, name);
    const std::scoped_lock lock(mutex_);
    auto& parser = parsers_[{header.dialect.delimiter, header.dialect.quoting, mark, header.names,
                             header.beside}];
    if (!parser)
      parser = std::make_shared<DelimitedParser>(rules_, header, mark, quotes_.has_value(),
                                                 query_.encoding);
    return {parser, header.bytes};
  }

  const ColumnRules* column_rules() const override { return &rules_; }

 private:
  // Hive's marks say that a cell holds several values, but only the job can make room for them.
  void refuse_unsplit_arrays(const Header& header, std::string_view head,
                             const std::string& file) const {
    if (rules_.edition == kFirstRules ||
        (head.find('\2') == kNowhere && head.find('\3') == kNowhere)) {
      return;
    }
    const ColumnNames names(header.names);
    std::map<size_t, std::string> single;
    for (const SparseField& field : rules_.schema.sparse) {
      const std::optional<size_t> column = names.find(field.name);
      if (column && !field.reads_list() && !field.is_group) single.emplace(*column, field.name);
    }
    FieldSplitter splitter(header.dialect, head.substr(header.bytes));
    std::map<size_t, int> arrays;
    for (int row = 0; row < kRowsInspected && splitter.next(); ++row) {
      for (const auto& [column, name] : single) {
        const std::string_view cell =
            column < splitter.fields().size() ? trim(splitter.fields()[column]) : "";
        // One may be a stray byte.
        if (cell.find_first_of("\2\3") == kNowhere || ++arrays[column] < 2) continue;
        throw InputError(
            "{}: column {} holds Hive's arrays or maps, such as {}, but the job reads one value. "
            "Give it a sparse entry with multi_valued: true, or for a map of numbers, weighted: "
            "true.",
            file, quote(name), quote(cell));
      }
    }
  }

  DecimalMark infer_decimal_mark(const Header& header, std::string_view head) const {
    const ColumnNames names(header.names);
    std::vector<size_t> columns;
    for (const DenseField& field : rules_.schema.dense) {
      const std::optional<size_t> column = names.find(field.name);
      if (column && !rules_.positive.contains(field.name)) columns.push_back(*column);
    }
    const std::string_view rows = head.substr(header.bytes);
    const DecimalMark mark = find_decimal_mark(header.dialect, rows, columns);
    // Where no dense column has a fraction, a category such as a rating may show the comma.
    if (mark == DecimalMark::kUnknown && header.dialect.delimiter == ";" &&
        rules_.edition != kFirstRules) {
      for (const SparseField& field : rules_.schema.sparse) {
        if (const auto column = names.find(field.name); column && !field.reads_list())
          columns.push_back(*column);
      }
      if (find_decimal_mark(header.dialect, rows, columns) == DecimalMark::kComma)
        return DecimalMark::kComma;
    }
    // Criteo's numbers are counts, so 1.234 may well be one.
    return is_criteo_ && mark == DecimalMark::kProbablyPoint ? DecimalMark::kUnknown : mark;
  }

  bool is_criteo_;
  bool is_json_;
  ColumnRules rules_;
  JsonLinesFormat json_;
  HeaderQuery query_;
  std::optional<DecimalMark> decimal_mark_;
  std::optional<bool> quotes_;
  mutable std::mutex mutex_;
  // Files that look alike share a parser.
  mutable std::map<
      std::tuple<std::string, bool, DecimalMark, std::vector<std::string>, FolderColumns>,
      std::shared_ptr<const RowParser>>
      parsers_;
};

}  // namespace

std::unique_ptr<RowFormat> make_delimited_format(const Data& data, const BatchSchema& schema,
                                                 bool labels_optional) {
  return std::make_unique<DelimitedFormat>(data, schema, labels_optional);
}

}  // namespace lockstep
