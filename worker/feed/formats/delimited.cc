#include <algorithm>
#include <map>
#include <mutex>

#include "core/error.h"
#include "core/suggest.h"
#include "proto/data.pb.h"
#include "worker/feed/criteo_columns.h"
#include "worker/feed/formats/column_names.h"
#include "worker/feed/formats/column_row.h"
#include "worker/feed/formats/formats.h"
#include "worker/feed/formats/header.h"
#include "worker/feed/formats/total_row.h"

namespace lockstep {
namespace {

class DelimitedParser final : public RowParser {
 public:
  DelimitedParser(const ColumnRules& rules, const Header& header, DecimalMark decimal_mark)
      : predicting_(rules.predicting),
        dialect_(header.dialect),
        writer_(rules, header.names, decimal_mark) {
    const auto label = std::ranges::find_if(rules.schema.dense, &DenseField::is_label);
    if (label != rules.schema.dense.end()) label_ = ColumnNames(header.names).find(label->name);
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
      const bool fatal = splitter.fault() == FieldSplitter::Fault::kUnclosedQuote ||
                         (splitter.fault() == FieldSplitter::Fault::kTextAfterQuote &&
                          splitter.row().find('\n') != std::string_view::npos);
      if ((!fatal && !choice.keeps(splitter.line())) || repeats_header(splitter.fields())) continue;
      if (rows.starts.size() == kRowsBeforeEstimate) reserve(rows, splitter.offset(), text.size());
      if (!is_well_formed(splitter, scratch.reason) ||
          !writer_.append(splitter.fields(), scratch, rows)) {
        rows.bad.push_back({splitter.line(), scratch.reason, std::string(splitter.row()), fatal});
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

  // As where files were joined end to end.
  bool repeats_header(Cells cells) const {
    const std::vector<std::string>& names = writer_.names();
    if (cells.size() < names.size() || names.empty()) return false;
    for (size_t i = 0; i < names.size(); ++i) {
      if (!equal_ignoring_case(trim(cells[i]), names[i])) return false;
    }
    return true;
  }

  bool is_well_formed(const FieldSplitter& splitter, std::string& reason) const {
    if (splitter.fault() == FieldSplitter::Fault::kTooManyFields) {
      reason = fmt::format("the row has more fields than the limit of {}", kMaxColumns);
      return false;
    }
    if (splitter.fault() != FieldSplitter::Fault::kNone) {
      reason = splitter.fault() == FieldSplitter::Fault::kUnclosedQuote
                   ? "a quote opens a field and never closes"
                   : "text follows a field's closing quote";
      reason += R"(. Write a quote inside a quoted field as "")";
      return false;
    }
    const std::vector<std::string>& names = writer_.names();
    const Cells cells = splitter.fields();
    if (has_width(cells, names.size())) {
      if (!is_total_row(cells, label_)) return true;
      reason = "the row looks like a spreadsheet's total, and not data";
      return false;
    }
    reason = fmt::format("the row has {} fields separated by {:?}, but there are {} columns. {}",
                         cells.size(), dialect_.delimiter, names.size(),
                         cells.size() < names.size()
                             ? "It ends before " + quote(names[cells.size()])
                             : "Put a value that holds the delimiter in double quotes");
    if (cells.size() == 1) reason += ". A note is skipped only above a header, or as a comment";
    return false;
  }

  bool predicting_;
  Dialect dialect_;
  ColumnRowWriter writer_;
  std::optional<size_t> label_;
};

class DelimitedFormat final : public RowFormat {
 public:
  DelimitedFormat(const Data& data, const BatchSchema& schema, bool labels_optional)
      : is_criteo_(data.has_criteo()), rules_(data, schema, labels_optional) {
    const Data::Csv& csv = data.csv();
    if (!data.label().empty()) query_.label = data.label(0).name();
    if (csv.decimal_mark() == ".") decimal_mark_ = DecimalMark::kPoint;
    if (csv.decimal_mark() == ",") decimal_mark_ = DecimalMark::kComma;
    if (!csv.delimiter().empty()) {
      query_.delimiters = csv.delimiter();
      query_.last_resort = csv.delimiter().front();
    }
    query_.comment = csv.comment();
    query_.columns.assign(csv.columns().begin(), csv.columns().end());
    if (is_criteo_) {
      query_.delimiters = "\t,;|";
      query_.columns = criteo_columns();
    }
    query_.needed = rules_.needed;
    query_.optional = rules_.optional;
    const ColumnNames known(query_.columns);
    for (const std::string& name : query_.needed) {
      if (query_.columns.empty() || known.find(name)) continue;
      throw InputError("the data has no column {}. {}", quote(name), suggest(name, query_.columns));
    }
  }

  FileLayout inspect(std::string_view head, const std::string& name) const override {
    HeaderQuery query = query_;
    // Criteo's own files have no quotes, and so can be cut without reading them first.
    query.quoting = !is_criteo_ || head.find('"') != std::string_view::npos;
    const Header header = find_header(query, head, name);
    const DecimalMark mark = decimal_mark_ ? *decimal_mark_ : infer_decimal_mark(header, head);
    const std::scoped_lock lock(mutex_);
    auto& parser = parsers_[{header.dialect.delimiter, header.dialect.quoting, mark, header.names}];
    if (!parser) parser = std::make_shared<DelimitedParser>(rules_, header, mark);
    return {parser, header.bytes};
  }

  const ColumnRules* column_rules() const override { return &rules_; }

 private:
  DecimalMark infer_decimal_mark(const Header& header, std::string_view head) const {
    const ColumnNames names(header.names);
    std::vector<size_t> columns;
    for (const DenseField& field : rules_.schema.dense) {
      const std::optional<size_t> column = names.find(field.name);
      if (column && !rules_.positive.contains(field.name)) columns.push_back(*column);
    }
    const DecimalMark mark = find_decimal_mark(header.dialect, head.substr(header.bytes), columns);
    // Criteo's numbers are counts, so 1.234 may well be one.
    return is_criteo_ && mark == DecimalMark::kProbablyPoint ? DecimalMark::kUnknown : mark;
  }

  bool is_criteo_;
  ColumnRules rules_;
  std::optional<DecimalMark> decimal_mark_;
  HeaderQuery query_;
  mutable std::mutex mutex_;
  // Files that look alike share a parser.
  mutable std::map<std::tuple<char, bool, DecimalMark, std::vector<std::string>>,
                   std::shared_ptr<const RowParser>>
      parsers_;
};

}  // namespace

std::unique_ptr<RowFormat> make_delimited_format(const Data& data, const BatchSchema& schema,
                                                 bool labels_optional) {
  return std::make_unique<DelimitedFormat>(data, schema, labels_optional);
}

}  // namespace lockstep
