#include "data/formats/json_lines.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/log.h"
#include "base/suggest.h"
#include "base/text/decoder.h"
#include "base/text/encoding.h"
#include "core/lists.h"
#include "data/formats/column_names.h"
#include "data/formats/json_cells.h"

namespace lockstep {
namespace {

// The job's separators of the columns that it reads several values from.
std::map<std::string, std::string> list_columns(const ColumnRules& rules) {
  std::map<std::string, std::string> lists;
  for (const DenseField& field : rules.schema.dense) {
    if (field.source ? field.source->is_list : values_in(field) > 1) {
      lists.emplace(field.name, rules.several.at(field.name).separator);
    }
  }
  for (const SparseField& field : rules.schema.sparse) {
    if (!field.reads_list()) continue;
    const ColumnRules::Values& values = rules.several.at(field.name);
    lists.emplace(field.name, values.separator);
    if (!values.weights.empty()) lists.emplace(values.weights, values.separator);
  }
  return lists;
}

// In the order of their first use.
std::vector<std::string> keys_in(std::string_view rows, const ColumnRules& rules) {
  const ColumnNames needed(rules.needed);
  JsonCells reader([&](const std::string& name) { return needed.find(name).has_value(); });
  std::vector<std::string> keys;
  std::set<std::string> seen;
  while (!rows.empty()) {
    reader.read(take_line(rows), [&](const JsonCell& cell) {
      if (seen.insert(cell.name).second) keys.push_back(cell.name);
    });
  }
  return keys;
}

class JsonLinesParser final : public RowParser {
 public:
  // `unseen` are those of `names` that the first rows lack, so that their spelling is not known.
  JsonLinesParser(const ColumnRules& rules, const std::vector<std::string>& names,
                  const std::vector<std::string>& unseen, const FolderColumns& beside,
                  const std::string& encoding)
      : edition_(rules.edition),
        misfit_("the line " + misfit_of(encoding)),
        separators_(separators_of(rules, names)),
        writer_(rules, names, beside, DecimalMark::kPoint, types()),
        unseen_(unseen),
        like_unseen_(unseen) {
    for (size_t i = 0; i < names.size(); ++i) columns_.emplace(names[i], i);
  }

  void parse(std::string_view text, const RowChoice& choice, ParsedRows& rows) const override {
    JsonCells reader([&](const std::string& name) { return column_of(name).has_value(); });
    ColumnRowWriter::Scratch scratch;
    std::vector<std::string> texts(columns_.size());
    std::vector<std::string_view> cells;
    const std::function<void(const JsonCell&)> take = [&](const JsonCell& cell) {
      if (const auto column = column_of(cell.name)) put(cell, *column, texts[*column], scratch);
    };
    for (int64_t number = 0; !text.empty() && choice.wants_more(rows); ++number) {
      const std::string_view line = take_line(text);
      if (is_blank(line) || !choice.keeps(number)) continue;
      for (std::string& cell : texts) cell.clear();
      scratch.reason.clear();
      // Files that were joined end to end each bring their mark.
      if (const char* fault = reader.read(without_bom(line), take)) {
        scratch.reason = fault == kJsonNotUtf8 ? misfit_ : fault;
      }
      cells.assign(texts.begin(), texts.end());
      if (scratch.reason.empty() && writer_.append(cells, scratch, rows)) continue;
      rows.bad.push_back({number, scratch.reason, std::string(line)});
    }
  }

 private:
  std::optional<size_t> column_of(const std::string& key) const {
    if (const auto exact = columns_.find(key); exact != columns_.end()) return exact->second;
    const auto alike = unseen_.empty() ? std::nullopt : like_unseen_.find(key);
    return alike ? std::optional(columns_.at(unseen_[*alike])) : std::nullopt;
  }

  // Nothing for a column of single values. One that is only kept may hold anything.
  static std::vector<std::optional<std::string>> separators_of(
      const ColumnRules& rules, const std::vector<std::string>& names) {
    const ColumnNames places(names);
    std::vector<std::optional<std::string>> separators(names.size());
    const auto set = [&](const std::string& name, std::optional<std::string> separator) {
      if (const auto place = places.find(name)) separators[*place] = std::move(separator);
    };
    for (const std::string& name : rules.schema.kept) set(name, std::string(kListSeparator));
    for (const DenseField& field : rules.schema.dense) set(field.name, std::nullopt);
    for (const SparseField& field : rules.schema.sparse) set(field.name, std::nullopt);
    for (const auto& [name, separator] : list_columns(rules)) set(name, separator);
    return separators;
  }

  std::vector<ColumnType> types() const {
    return map_each(separators_, [](const auto& mark) { return ColumnType{mark.has_value()}; });
  }

  // A fault goes into the scratch's reason.
  void put(const JsonCell& cell, size_t column, std::string& text,
           ColumnRowWriter::Scratch& scratch) const {
    const std::optional<std::string>& separator = separators_[column];
    const char* fault = nullptr;
    text = cell.text;
    if (cell.kind == JsonCell::Kind::kNested) {
      fault = "holds arrays or objects within a list. Flatten it";
    } else if (cell.kind == JsonCell::Kind::kList && !separator) {
      fault = "holds several values, but the job reads one. Give it multi_valued: true, or a width";
    } else if (cell.kind == JsonCell::Kind::kValue && separator) {
      // A string may hold several values too, as a CSV cell does.
      fault = split_items(cell.text, *separator, scratch.items, scratch.decoded_items, edition_);
      text.clear();
      for (const std::string_view item : scratch.items) text.append(item).append(kListSeparator);
    }
    if (fault != nullptr) scratch.reason = fmt::format("key {} {}", quote(cell.name), fault);
  }

  int edition_;
  std::string misfit_;
  std::vector<std::optional<std::string>> separators_;
  ColumnRowWriter writer_;
  std::unordered_map<std::string, size_t> columns_;
  std::vector<std::string> unseen_;
  ColumnNames like_unseen_;
};

}  // namespace

FileLayout JsonLinesFormat::inspect(std::string_view head, const std::string& name) const {
  const std::string_view rows = without_bom(head);
  const std::vector<std::string> keys = keys_in(rows, rules_);
  const FolderColumns beside = columns_beside(name, keys);
  const ColumnNames own(keys);
  const ColumnNames in_folders(all_column_names({}, beside));
  const std::scoped_lock lock(mutex_);
  std::set<std::string> read;
  std::vector<std::string> unseen;
  for (const std::string& column : rules_.needed) {
    const std::optional<size_t> key = own.find(column);
    if (!key && in_folders.find(column)) continue;
    if (!key && !keys.empty()) note_unseen(column, keys, name);
    if (!key) unseen.push_back(column);
    read.insert(key ? keys[*key] : column);
  }
  for (const std::string& column : rules_.optional) {
    if (const auto key = own.find(column); key && !rules_.predicting) read.insert(keys[*key]);
  }
  const std::vector<std::string> names(read.begin(), read.end());
  std::shared_ptr<const RowParser>& parser = parsers_[{names, unseen, beside}];
  if (!parser) parser = std::make_shared<JsonLinesParser>(rules_, names, unseen, beside, encoding_);
  return {parser, head.size() - rows.size()};
}

// It may be null in all of the first rows. Beside an unread key that is spelled much like it, it is
// more likely a mistake.
void JsonLinesFormat::note_unseen(const std::string& column, std::vector<std::string> keys,
                                  const std::string& file) const {
  const ColumnNames needed(rules_.needed);
  const size_t all = keys.size();
  std::erase_if(keys, [&](const std::string& key) { return needed.find(key).has_value(); });
  if (keys.size() == all || closest_name(column, keys) != nullptr) {
    throw InputError(
        "{}: none of the first rows has the key {}. {} If it is only rare, write it as null.", file,
        quote(column), suggest(column, keys));
  }
  if (!warned_of_.insert(column).second) return;
  log_warning("{}: none of the first rows has the key {}, so it is a missing value in them", file,
              quote(column));
}

}  // namespace lockstep
