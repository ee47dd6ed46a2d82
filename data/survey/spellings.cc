#include "data/survey/spellings.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text/decoder.h"
#include "base/text/encoding.h"
#include "data/formats/category.h"
#include "data/formats/column_names.h"
#include "data/formats/column_row.h"
#include "data/formats/header.h"
#include "data/formats/parquet_table.h"
#include "data/input/open_file.h"
#include "data/survey/date_style.h"
#include "data/survey/sample.h"
#include "data/survey/sample_text.h"
#include "job/rules.h"
#include "job/schema.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

// Of each list.
constexpr int kFilesCompared = 64;
constexpr int kRowsCompared = 500;
constexpr size_t kLongestValue = 100;

using Values = std::set<std::string>;
// By the names of the columns.
struct FileValues : std::map<std::string, Values> {
  // How often each column has each text that looks like a version, such as 4.10.
  std::map<std::string, std::map<std::string, int>> versions;
};

bool looks_like_version(std::string_view text) {
  return !take_digits(text).empty() && take(text, ".") && text.size() <= 3 &&
         integer_of(take_digits(text)) > 0 && text.empty();
}

// No program prints one number in two ways, so such texts are meant to differ.
void require_distinct_versions(const FileValues& values, const std::string& file) {
  for (const auto& [column, counts] : values.versions) {
    for (const auto& [text, count] : counts) {
      const auto longer = counts.find(text + '0');
      if (longer == counts.end() || std::min(count, longer->second) < 2) continue;
      throw InputError(
          "{}: column {} has both {} and {}, which are one number, and would be one category. If "
          "they "
          "are versions or codes, write a letter before them, as in v{}, or set data.rules: 1.",
          file, quote(column), text, longer->first, longer->first);
    }
  }
}

// Reads the categories of files' first rows, as they are hashed.
class ValueReader {
 public:
  explicit ValueReader(const Job& job) : data_(job.data()), rules_(data_, schema(job), false) {
    for (const SparseField& field : rules_.schema.sparse) names_.push_back(field.name);
  }

  // If the text had to be decoded, `as_utf8` gets what it would have given without that.
  FileValues read(const std::string& path, FileValues& as_utf8) const try {
    if (is_parquet_file(path)) return read_parquet(path);
    const std::string lines = first_lines(path, data_.encoding());
    if (!awaits_decoding(lines, data_.encoding())) return read_text(lines, path);
    if (!is_ascii(lines) && is_utf8(lines)) as_utf8 = read_text(lines, path);
    return read_text(decoded(lines, data_.encoding()), path);
  } catch (const InputError&) {
    return {};
  }

 private:
  // The columns that are hashed, alone or in a cross.
  static BatchSchema schema(const Job& job) {
    const Data& data = job.data();
    std::set<std::string> names;
    for (const Data::Sparse& sparse : data.sparse()) {
      names.insert(sparse.name().begin(), sparse.name().end());
    }
    for (const Data::Cross& cross : data.cross()) {
      names.insert(cross.name().begin(), cross.name().end());
    }
    for (const auto& [input, column] : derived_inputs(data)) names.erase(input);
    BatchSchema schema;
    for (const std::string& name : names) schema.sparse.push_back(keyed_field(data, name));
    return schema;
  }

  FileValues read_text(std::string_view text, const std::string& path) const {
    const Header header = find_header(header_query(data_, rules_), text, path);
    const ColumnNames columns(header.names);
    FileValues values;
    FieldSplitter splitter(header.dialect, text.substr(header.bytes));
    for (int row = 0; row < kRowsCompared && splitter.next(); ++row) {
      const Cells cells = splitter.fields();
      if (splitter.fault() != FieldSplitter::Fault::kNone ||
          !has_width(cells, header.names.size()) || repeats_header(cells, header.names)) {
        continue;
      }
      for (size_t i = 0; i < names_.size(); ++i) {
        if (const auto column = columns.find(names_[i])) add(i, cells[*column], false, values);
      }
    }
    return values;
  }

  FileValues read_parquet(const std::string& path) const {
    const ParquetTable table(path);
    const std::vector<int> found = table.find(names_);
    const std::set<int> distinct(found.begin(), found.end());
    const std::vector<int> columns(distinct.begin(), distinct.end());
    FileValues values;
    if (table.row_groups().empty()) return values;
    table.read(0, columns, [&](int64_t row, Cells cells) {
      for (size_t i = 0; i < names_.size(); ++i) {
        const auto place = std::ranges::lower_bound(columns, found[i]) - columns.begin();
        add(i, cells[place], table.columns()[found[i]].is_list, values);
      }
      return row < kRowsCompared;
    });
    return values;
  }

  void add(size_t field, std::string_view cell, bool is_list, FileValues& values) const {
    const std::string& name = names_[field];
    std::vector<std::string_view> items = {trim(cell)};
    std::string decoded_items;
    if (rules_.schema.sparse[field].ragged) {
      split_items(cell, is_list ? kListSeparator : rules_.several.at(name).separator, items,
                  decoded_items);
    }
    Values& known = values[name];
    for (std::string_view item : items) {
      if (rules_.schema.sparse[field].weighted) item = item.substr(0, item.rfind(':'));
      if (item.size() > kLongestValue || std::ssize(known) == kRowsCompared) continue;
      std::string buffer;
      const std::string text = composed(item);
      const std::string_view plain = plain_category(text, buffer);
      if (!plain.empty()) known.emplace(plain);
      if (looks_like_version(text)) ++values.versions[name][text];
    }
  }

  const Data& data_;
  ColumnRules rules_;
  std::vector<std::string> names_;
};

std::string case_folded(std::string_view text) {
  if (is_ascii(text)) return lower_case(text);
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                             std::ssize(text), &bytes, UTF8PROC_CASEFOLD);
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(bytes, std::free);
  return size < 0 ? std::string(text) : std::string(reinterpret_cast<const char*>(bytes), size);
}

struct Spelling {
  std::string text;
  const std::string* file = nullptr;
};

// What the files so far have shown of one column.
class ColumnSpellings {
 public:
  void add(const std::string& column, const Values& values, const std::string& file) {
    compare_dates(column, values, file);
    compare_cases(column, values, file);
  }

  // Null unless some file has a value that is not ASCII and is among these.
  const Spelling* find_accented(const Values& values) const {
    for (const std::string& text : values) {
      const auto found = is_ascii(text) ? known_.end() : known_.find(case_folded(text));
      if (found != known_.end()) return &found->second;
    }
    return nullptr;
  }

 private:
  static constexpr size_t kMostKnown = 4 * kRowsCompared;

  [[noreturn]] static void refuse(const std::string& column, std::string_view what,
                                  const Spelling& first, const Spelling& other) {
    throw InputError(
        "the files have column {} in another {}: {} in {}, but {} in {}. One value would become "
        "two categories. Save the files alike, or make them so with data.pipe_command.",
        quote(column), what, quote(first.text), *first.file, quote(other.text), *other.file);
  }

  void compare_dates(const std::string& column, const Values& values, const std::string& file) {
    const std::optional<DateStyle> style = date_style_of(values);
    if (!style) return;
    for (const auto& [earlier, earlier_file] : date_styles_) {
      if (const auto examples = earlier.conflict_with(*style)) {
        refuse(column, "spelling of dates", {examples->first, earlier_file},
               {examples->second, &file});
      }
    }
    date_styles_.emplace_back(*style, &file);
  }

  void compare_cases(const std::string& column, const Values& values, const std::string& file) {
    std::map<std::string, std::string> own;
    for (const std::string& text : values) {
      // Where one file has both cases, they are meant to differ, as in short ids.
      case_matters_ |= !own.emplace(case_folded(text), text).second;
    }
    int alike = 0;
    int unlike = 0;
    std::pair<Spelling, Spelling> longest;
    const auto has_letter = [](unsigned char c) { return c >= 0x80 || std::isalpha(c) != 0; };
    for (const auto& [folded, text] : own) {
      const auto found = known_.find(folded);
      if (found == known_.end()) {
        if (known_.size() < kMostKnown) known_.emplace(folded, Spelling{text, &file});
      } else if (found->second.text == text) {
        alike += std::ranges::any_of(text, has_letter) ? 1 : 0;
      } else {
        ++unlike;
        if (text.size() > longest.second.text.size()) longest = {found->second, {text, &file}};
      }
    }
    // One short code that differs may be chance, and so may a few of many texts that people typed.
    const bool is_usual = (unlike > 1 || longest.second.text.size() > 2) && unlike >= alike &&
                          unlike * 4 >= std::ssize(own);
    if (!case_matters_ && (is_usual || unlike > 4 * (alike + 1))) {
      refuse(column, "letter case", longest.first, longest.second);
    }
  }

  // By their text in one case.
  std::map<std::string, Spelling> known_;
  bool case_matters_ = false;
  std::vector<std::pair<DateStyle, const std::string*>> date_styles_;
};

std::vector<const std::string*> files_to_compare(const Data& data) {
  std::vector<const std::string*> files;
  for (const auto* list : {&data.train(), &data.eval()}) {
    const int64_t count = std::min(list->size(), kFilesCompared);
    for (int64_t i = 0; i < count; ++i) {
      files.push_back(
          &list->Get(static_cast<int>(i * (list->size() - 1) / std::max<int64_t>(count - 1, 1))));
    }
  }
  return files;
}

}  // namespace

void require_one_spelling(const Job& job) {
  const Data& data = job.data();
  const std::vector<const std::string*> files = files_to_compare(data);
  if (!job.has_model() || !has_columns(data) || has_first_rules(data) ||
      !data.pipe_command().empty() || (data.sparse().empty() && data.cross().empty())) {
    return;
  }
  const ValueReader reader(job);
  std::map<std::string, ColumnSpellings> columns;
  std::vector<FileValues> as_utf8(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    const FileValues read = reader.read(*files[i], as_utf8[i]);
    require_distinct_versions(read, *files[i]);
    for (const auto& [column, values] : read) columns[column].add(column, values, *files[i]);
  }
  for (size_t i = 0; i < files.size(); ++i) {
    for (const auto& [column, values] : as_utf8[i]) {
      const Spelling* same = columns[column].find_accented(values);
      if (same == nullptr || *same->file == *files[i]) continue;
      throw InputError(
          "{} is UTF-8 text, but data.encoding is {}: read as UTF-8, its column {} has {}, as {} "
          "does. Save the files in one encoding, or that one with a byte-order mark.",
          *files[i], quote(data.encoding()), quote(column), quote(same->text), *same->file);
    }
  }
}

}  // namespace lockstep
