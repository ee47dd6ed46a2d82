#include "worker/feed/formats/delimited.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "core/error.h"
#include "core/suggest.h"
#include "proto/job.pb.h"
#include "worker/feed/criteo_columns.h"
#include "worker/feed/formats/header.h"
#include "worker/feed/formats/values.h"

namespace lockstep {
namespace {

using Fields = std::span<const std::string_view>;

// Floats hold every integer of this many digits exactly.
constexpr size_t kExactDigits = 7;

struct Rules {
  BatchSchema schema;
  // The field that is read as 1 or 0, if any.
  std::string label;
  std::vector<std::string> positive;
  bool labels_optional = false;
};

// What a category is called once the spellings that tools add are gone.
std::string_view canonical_category(std::string_view text) {
  if (text.size() <= 4 && is_missing(text)) return {};
  if (text.ends_with(".0")) {
    // Data frames write a column of integers this way if it has gaps.
    const std::string_view whole = text.substr(0, text.size() - 2);
    if (!whole.empty() && whole.find_first_not_of("-0123456789") == std::string_view::npos) {
      return whole;
    }
  }
  return text;
}

class DelimitedParser final : public RowParser {
 public:
  DelimitedParser(const Rules& rules, const Header& header, DecimalMark decimal_mark)
      : predicting_(rules.labels_optional),
        dialect_(header.dialect),
        names_(header.names),
        positive_(rules.positive),
        decimal_mark_(decimal_mark),
        row_words_(RowShape(rules.schema).fixed_words()) {
    // A file of comments has no header, and gives no row that could use the columns.
    const auto column_of = [&](const std::string& name) {
      return find_column(names_, name).value_or(0);
    };
    size_t word = 0;
    for (const DenseField& field : rules.schema.dense) {
      if (!field.is_label || !rules.labels_optional) {
        (field.is_label && field.name == rules.label ? labels_ : dense_)
            .push_back({column_of(field.name), word, field.log1p});
      }
      ++word;
    }
    for (const SparseField& field : rules.schema.sparse) {
      sparse_.push_back({column_of(field.name), word++, static_cast<uint64_t>(field.rows)});
    }
  }

  bool rows_may_span_lines() const override { return dialect_.quoting; }

  size_t row_boundary(std::string_view text, size_t target) const override {
    return delimited_row_boundary(dialect_, text, target);
  }

  void parse(std::string_view text, int64_t max_bad_rows, ParsedRows& rows) const override {
    std::vector<float> label_meanings;
    FieldSplitter splitter(dialect_, text);
    // A prediction is owed for each row.
    if (predicting_) splitter.keep_empty_rows();
    std::string reason;
    while (std::ssize(rows.bad) <= max_bad_rows && splitter.next()) {
      const Fields fields = splitter.fields();
      if (repeats_header(fields)) continue;
      const size_t start = rows.words.size();
      if (rows.starts.size() == kRowsBeforeEstimate) reserve(rows, splitter.offset(), text.size());
      rows.words.resize(start + row_words_);
      uint32_t* row = rows.words.data() + start;
      if (is_well_formed(splitter, reason) &&
          read_label(fields, row, rows.label_values, label_meanings, reason) &&
          read_dense(fields, row, reason)) {
        read_sparse(fields, row);
        rows.starts.push_back(start);
        continue;
      }
      rows.words.resize(start);
      const bool fatal = splitter.fault() == FieldSplitter::Fault::kUnclosedQuote ||
                         (splitter.fault() != FieldSplitter::Fault::kNone &&
                          splitter.row().find('\n') != std::string_view::npos);
      rows.bad.push_back({splitter.line(), reason, std::string(splitter.row()), fatal});
    }
  }

 private:
  static constexpr size_t kRowsBeforeEstimate = 16;

  struct DenseColumn {
    size_t column;
    size_t word;
    bool log1p;
  };
  struct SparseColumn {
    size_t column;
    size_t word;
    uint64_t rows;
  };

  void reserve(ParsedRows& rows, size_t bytes_done, size_t bytes) const {
    const size_t estimate = rows.starts.size() * bytes / bytes_done * 9 / 8;
    rows.starts.reserve(estimate);
    rows.words.reserve(estimate * row_words_);
  }

  // As where files were joined end to end.
  bool repeats_header(Fields fields) const {
    if (fields.size() < names_.size() || names_.empty()) return false;
    for (size_t i = 0; i < names_.size(); ++i) {
      if (!equal_ignoring_case(trim(fields[i]), names_[i])) return false;
    }
    return true;
  }

  bool is_well_formed(const FieldSplitter& splitter, std::string& reason) const {
    if (splitter.fault() != FieldSplitter::Fault::kNone) {
      reason = splitter.fault() == FieldSplitter::Fault::kUnclosedQuote
                   ? "a quote opens a field and never closes"
                   : "text follows a field's closing quote";
      reason += R"(. Write a quote inside a quoted field as "")";
      return false;
    }
    const Fields fields = splitter.fields();
    const auto is_empty = [](std::string_view field) { return trim(field).empty(); };
    if (fields.size() >= names_.size() &&
        std::ranges::all_of(fields.subspan(names_.size()), is_empty)) {
      return true;
    }
    reason = fmt::format("the row has {} fields separated by {:?}, but there are {} columns. {}",
                         fields.size(), dialect_.delimiter, names_.size(),
                         fields.size() < names_.size()
                             ? "It ends before " + quote(names_[fields.size()])
                             : "Put a value that holds the delimiter in double quotes");
    return false;
  }

  bool refuse(size_t column, std::string_view text, const char* fault, std::string& reason) const {
    reason = fmt::format("column {}: {} {}", quote(names_[column]), quote(text), fault);
    return false;
  }

  // The few texts that a label has are each interpreted once.
  bool read_label(Fields fields, uint32_t* row, std::vector<std::string>& texts,
                  std::vector<float>& meanings, std::string& reason) const {
    for (const DenseColumn& label : labels_) {
      const std::string_view text = trim(fields[label.column]);
      const size_t known = std::ranges::find(texts, text) - texts.begin();
      const Number number = known < texts.size() ? Number{meanings[known]}
                                                 : parse_label(text, positive_, decimal_mark_);
      if (number.fault != nullptr) return refuse(label.column, text, number.fault, reason);
      if (known == texts.size() && known < kMaxLabelValues) {
        texts.emplace_back(text);
        meanings.push_back(number.value);
      }
      row[label.word] = std::bit_cast<uint32_t>(number.value);
    }
    return true;
  }

  bool read_dense(Fields fields, uint32_t* row, std::string& reason) const {
    for (const DenseColumn& dense : dense_) {
      const std::string_view text = trim(fields[dense.column]);
      uint32_t count = 0;
      bool is_count = text.size() <= kExactDigits;
      for (const char c : is_count ? text : std::string_view()) {
        const uint32_t digit = static_cast<unsigned char>(c) - uint32_t{'0'};
        is_count &= digit < 10;
        count = count * 10 + digit;
      }
      Number number = {static_cast<float>(count)};
      if (!is_count) number = parse_number(text, decimal_mark_);
      if (number.fault != nullptr) return refuse(dense.column, text, number.fault, reason);
      if (dense.log1p) {
        number.value =
            is_count && count < log1p_.size() ? log1p_[count] : signed_log1p(number.value);
      }
      row[dense.word] = std::bit_cast<uint32_t>(number.value);
    }
    return true;
  }

  void read_sparse(Fields fields, uint32_t* row) const {
    for (const SparseColumn& sparse : sparse_) {
      const std::string_view text = canonical_category(trim(fields[sparse.column]));
      row[sparse.word] = XXH3_64bits(text.data(), text.size()) % sparse.rows;
    }
  }

  bool predicting_;
  Dialect dialect_;
  std::vector<std::string> names_;
  std::vector<std::string> positive_;
  DecimalMark decimal_mark_;
  size_t row_words_;
  std::vector<DenseColumn> labels_;
  std::vector<DenseColumn> dense_;
  std::vector<SparseColumn> sparse_;
  const Log1pTable& log1p_ = log1p_table();
};

class DelimitedFormat final : public RowFormat {
 public:
  DelimitedFormat(const Data& data, const BatchSchema& schema, bool labels_optional)
      : is_criteo_(data.has_criteo()) {
    const Data::Csv& csv = data.csv();
    rules_.schema = schema;
    rules_.label = query_.label = data.label().name();
    rules_.positive.assign(data.label().positive().begin(), data.label().positive().end());
    rules_.labels_optional = labels_optional;
    if (is_criteo_ || csv.decimal_mark() == ".") decimal_mark_ = DecimalMark::kPoint;
    if (csv.decimal_mark() == ",") decimal_mark_ = DecimalMark::kComma;
    if (!csv.delimiter().empty()) query_.delimiters = csv.delimiter();
    query_.comment = csv.comment();
    query_.columns.assign(csv.columns().begin(), csv.columns().end());
    if (is_criteo_) {
      query_.delimiters = "\t,;|";
      query_.columns = criteo_columns();
    }
    for (const DenseField& field : schema.dense) {
      if (field.is_label && labels_optional) {
        query_.optional_column = field.name;
      } else {
        need(field.name, field.width == 1);
      }
    }
    for (const SparseField& field : schema.sparse) {
      need(field.name, field.width == 1 && !field.strict && !field.ragged);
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

 private:
  DecimalMark infer_decimal_mark(const Header& header, std::string_view head) const {
    std::vector<size_t> columns;
    for (const DenseField& field : rules_.schema.dense) {
      const std::optional<size_t> column = find_column(header.names, field.name);
      if (column && !field.is_label) columns.push_back(*column);
    }
    return find_decimal_mark(header.dialect, head.substr(header.bytes), columns);
  }

  void need(const std::string& name, bool fits_a_column) {
    if (!fits_a_column) {
      throw InputError(
          "the program's input {} needs integer ids or several values, which a CSV column does not "
          "give. Use data.multislot or data.slot_value.",
          quote(name));
    }
    if (!query_.columns.empty() && !find_column(query_.columns, name)) {
      throw InputError("the data has no column {}. {}", quote(name), suggest(name, query_.columns));
    }
    query_.needed.push_back(name);
  }

  bool is_criteo_;
  Rules rules_;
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
