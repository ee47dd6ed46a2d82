#include "data/formats/column_row.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/text/encoding.h"
#include "data/formats/category.h"
#include "data/formats/decimal.h"
#include "data/formats/rounded_ids.h"

namespace lockstep {
namespace {

// Floats hold every integer of this many digits exactly.
constexpr size_t kExactDigits = 7;

// The usual number, which needs no parser. Empty text gives 0.
inline bool read_count(std::string_view text, uint32_t& count) {
  bool is_count = text.size() <= kExactDigits;
  for (const char c : is_count ? text : std::string_view()) {
    const uint32_t digit = static_cast<unsigned char>(c) - uint32_t{'0'};
    is_count &= digit < 10;
    count = count * 10 + digit;
  }
  return is_count;
}

// A missing value becomes 0.
Number in_float(ExactNumber number) {
  return {std::isnan(number.value) ? 0 : static_cast<float>(number.value), number.fault};
}

}  // namespace

std::string ColumnRowWriter::Scratch::text_of(size_t column, Cells row) const {
  std::string text(row[column]);
  for (const int64_t id : integers_of(column)) text.append(std::to_string(id)) += kListSeparator;
  return text;
}

bool ColumnRowWriter::append(Cells cells, Scratch& scratch, ParsedRows& rows) const {
  if (!values_beside_.empty()) {
    scratch.cells.assign(cells.begin(), cells.begin() + std::ssize(own_names_));
    scratch.cells.insert(scratch.cells.end(), values_beside_.begin(), values_beside_.end());
    scratch.ascii = scratch.ascii && std::ranges::all_of(values_beside_, is_ascii);
    cells = scratch.cells;
  }
  const size_t start = rows.words.size();
  rows.words.resize(start + shape_.fixed_words());
  uint32_t* row = rows.words.data() + start;
  if (shares_columns_) std::copy_n(rows.words.data(), shape_.fixed_words(), row);
  if (read_labels(cells, row, scratch, rows) && read_dense(cells, row, scratch) &&
      complete(row, scratch) && read_sparse(cells, row, scratch) &&
      (numbers_.empty() || read_numbers(cells, row, scratch)) &&
      (bags_.empty() || read_lists(cells, scratch, rows.words))) {
    rows.starts.push_back(start);
    if (!kept_.empty()) append_kept(cells, rows.words);
    if (rows.on_cells) rows.on_cells(names_, cells);
    return true;
  }
  rows.words.resize(start);
  return false;
}

void ColumnRowWriter::append_kept(Cells cells, std::vector<uint32_t>& words) const {
  for (const size_t column : kept_) {
    std::string text(types_[column].is_list ? cells[column] : trim(cells[column]));
    if (types_[column].is_list && text.ends_with(kListSeparator)) text.pop_back();
    if (types_[column].is_list) std::ranges::replace(text, kListSeparator[0], '|');
    append_text(text, words);
  }
}

bool ColumnRowWriter::refuse(size_t column, std::string_view text, std::string_view fault,
                             Scratch& scratch) const {
  scratch.reason = fmt::format("column {}: {} {}", quote(names_[column]), quote(text), fault);
  return false;
}

Number ColumnRowWriter::number_of(std::string_view text) const {
  return nan_is_missing_ && is_missing(text) ? Number{0} : parse_number(text, decimal_mark_);
}

ExactNumber ColumnRowWriter::raw_number_of(std::string_view text) const {
  if (text.empty()) return {kMissingValue};
  if (uint32_t count = 0; read_count(text, count)) return {static_cast<double>(count)};
  if (is_missing(text)) return {kMissingValue, number_of(text).fault};
  if (rules_ != kFirstRules) return parse_exact_number(text, decimal_mark_);
  const Number number = parse_number(text, decimal_mark_);
  return {number.value, number.fault};
}

[[gnu::always_inline]] inline bool ColumnRowWriter::read_key(size_t column, std::string_view text,
                                                             Scratch& scratch,
                                                             uint64_t& key) const {
  if (!is_surely_plain(text) || types_[column].float_bits > 0 || types_[column].as_written) {
    return read_spelled_key(column, text, scratch, key);
  }
  key = key_of_plain(text);
  return true;
}

[[gnu::noinline]] bool ColumnRowWriter::read_spelled_key(size_t column, std::string_view text,
                                                         Scratch& scratch, uint64_t& key) const {
  if (types_[column].as_written) {
    const std::optional<uint64_t> integer = parse_whole_text<uint64_t>(text);
    key = integer.value_or(0);
    return integer ||
           refuse(column, text, "is not an integer, as the ids of the job's slots are", scratch);
  }
  std::string_view value = text;
  std::string with_point;
  if (decimal_mark_ == DecimalMark::kComma && rules_ != kFirstRules) {
    with_point = text;
    if (is_grouped(text.substr(0, text.find(',')), '.')) std::erase(with_point, '.');
    std::ranges::replace(with_point, ',', '.');
    if (read_decimal(with_point)) value = with_point;
  }
  if (refuses_rounded_ids_ && is_rounded_id(value, types_[column].float_bits)) {
    return refuse(column, text, kRoundedId, scratch);
  }
  // A list's escapes may stand for any character.
  const bool ascii = scratch.ascii && scratch.decoded_items.empty();
  std::string buffer;
  key = ascii ? key_of_plain(plain_category(value, buffer, rules_)) : category_key(value, rules_);
  return true;
}

bool ColumnRowWriter::split(size_t column, Cells cells, const std::string& separator,
                            bool as_weights, Scratch& scratch) const {
  const char* fault =
      split_items(cells[column], separator, as_weights ? scratch.weights : scratch.items,
                  as_weights ? scratch.decoded_weights : scratch.decoded_items, rules_);
  return fault == nullptr || refuse(column, cells[column], fault, scratch);
}

bool ColumnRowWriter::read_labels(Cells cells, uint32_t* row, Scratch& scratch,
                                  ParsedRows& rows) const {
  scratch.labels.resize(labels_.size());
  for (size_t i = 0; i < labels_.size(); ++i) {
    const LabelColumn& label = labels_[i];
    std::vector<Scratch::Label>& known = scratch.labels[i];
    const std::string_view text = trim(cells[label.column]);
    const auto found = std::ranges::find(known, text, &Scratch::Label::text);
    if (found == known.end() && label.may_be_absent && label.rule.is_absent(text)) {
      row[label.word] = kAbsentLabel;
      continue;
    }
    const Number number =
        found != known.end() ? Number{found->value} : label.rule.read(text, decimal_mark_);
    if (number.fault != nullptr) return refuse(label.column, text, number.fault, scratch);
    if (found == known.end() && known.size() < kMaxLabelValues) {
      known.push_back({std::string(text), number.value});
      rows.note_label(text);
    }
    row[label.word] = std::bit_cast<uint32_t>(number.value);
  }
  return true;
}

bool ColumnRowWriter::read_dense(Cells cells, uint32_t* row, Scratch& scratch) const {
  for (const DenseColumn& dense : dense_) {
    const std::string_view text = trim(cells[dense.column]);
    uint32_t count = 0;
    const bool is_count = read_count(text, count);
    Number number = {static_cast<float>(count)};
    if (!is_count) number = number_of(text);
    if (number.fault != nullptr) return refuse(dense.column, text, number.fault, scratch);
    if (dense.log1p) {
      number.value = is_count && count < log1p_.size() ? log1p_[count] : signed_log1p(number.value);
    }
    row[dense.word] = std::bit_cast<uint32_t>(number.value);
  }
  return std::ranges::all_of(
      others_, [&](const OtherColumn& other) { return read_other(other, cells, row, scratch); });
}

bool ColumnRowWriter::read_other(const OtherColumn& other, Cells cells, uint32_t* row,
                                 Scratch& scratch) const {
  const DenseField& field = other.field;
  const std::string_view cell = cells[other.column];
  std::vector<std::string_view>& items = scratch.items;
  const int width = values_in(field);
  if (width == 1) {
    items.assign(1, trim(cell));
  } else {
    if (!split(other.column, cells, other.separator, false, scratch)) return false;
    if (items.empty()) items.resize(width);
  }
  if (std::ssize(items) != width) {
    return refuse(other.column, cell,
                  fmt::format("has {} values, but its width is {}", items.size(), width), scratch);
  }
  for (size_t i = 0; i < items.size(); ++i) {
    if (field.marks_missing) {
      const ExactNumber number = other.time ? other.time->read(items[i]) : raw_number_of(items[i]);
      if (number.fault != nullptr) return refuse(other.column, items[i], number.fault, scratch);
      // The first rules would round a time to two minutes.
      put_raw(number.value, field.log1p, other.time ? kNewestRules : rules_,
              row + other.word + i * kRawWords);
      continue;
    }
    if (field.is_label && field.may_be_absent && is_missing(items[i])) {
      row[other.word + i] = kAbsentLabel;
      continue;
    }
    Number number = other.time ? in_float(other.time->read(items[i])) : number_of(items[i]);
    if (number.fault == nullptr && is_missing(items[i])) {
      if (field.is_label) number.fault = "is a missing label";
      if (field.is_weight) number.fault = "is a missing weight";
    }
    if (field.is_weight && number.value < 0) number.fault = kNegativeWeight;
    if (number.fault != nullptr) return refuse(other.column, items[i], number.fault, scratch);
    row[other.word + i] =
        std::bit_cast<uint32_t>(field.log1p ? signed_log1p(number.value) : number.value);
  }
  return true;
}

bool ColumnRowWriter::complete(uint32_t* row, Scratch& scratch) const {
  if (absent_weight_) row[*absent_weight_] = std::bit_cast<uint32_t>(1.0F);
  const auto is_there = [&](size_t word) { return row[word] != kAbsentLabel; };
  if (masked_labels_.empty() || std::ranges::any_of(masked_labels_, is_there)) return true;
  scratch.reason = kNoLabel;
  return false;
}

bool ColumnRowWriter::read_sparse(Cells cells, uint32_t* row, Scratch& scratch) const {
  uint64_t key = 0;
  for (const SparseColumn& sparse : sparse_) {
    if (!read_key(sparse.column, trim(cells[sparse.column]), scratch, key)) return false;
    row[sparse.word] = sparse.row_of(key);
  }
  for (const SparseColumn& sparse : keyed_) {
    if (!read_key(sparse.column, trim(cells[sparse.column]), scratch, key)) return false;
    row[sparse.word] = static_cast<uint32_t>(key);
    row[sparse.word + 1] = key >> 32;
  }
  return true;
}

bool ColumnRowWriter::passes(size_t column, const std::string& fault, Scratch& scratch) const {
  if (!fault.empty()) scratch.reason = fmt::format("column {}: {}", quote(names_[column]), fault);
  return fault.empty();
}

bool ColumnRowWriter::read_numbers(Cells cells, uint32_t* row, Scratch& scratch) const {
  scratch.numbers.resize(numbers_.size());
  for (size_t i = 0; i < numbers_.size(); ++i) {
    const auto& [column, rule, separator, dense, sparse] = numbers_[i];
    CellNumbers& numbers = scratch.numbers[i];
    if (!rule.is_list) {
      scratch.items.assign(1, trim(cells[column]));
    } else if (!split(column, cells, separator, false, scratch)) {
      return false;
    }
    if (!passes(column, numbers.read(rule, scratch.items, decimal_mark_, types_[column].float_bits),
                scratch))
      return false;
    for (const auto& [field, word] : dense) {
      if (!passes(column, numbers.write(field, row + word), scratch)) return false;
    }
    for (const auto& [field, word] : sparse) {
      scratch.id_words.clear();
      if (!passes(column, numbers.append(field, scratch.id_words), scratch)) return false;
      std::ranges::copy(scratch.id_words, row + word);
    }
  }
  return true;
}

bool ColumnRowWriter::read_lists(Cells cells, Scratch& scratch,
                                 std::vector<uint32_t>& words) const {
  const size_t first_id = words.size();
  const auto ends = [&] { return &words[first_id - bags_.size()]; };
  if (!read_bags(cells, {}, scratch, words)) return false;
  if (std::string reason; parallel_.passes(ends(), reason)) return true;
  const std::vector<size_t> lengths = parallel_.longest(ends(), bags_.size());
  words.resize(first_id);
  return read_bags(cells, lengths, scratch, words) && parallel_.passes(ends(), scratch.reason);
}

// What could be padding, or a stray separator, is a missing value if a parallel sequence goes on.
void ColumnRowWriter::fit_sequence(const BagColumn& bag, std::string_view cell, size_t length,
                                   Scratch& scratch) const {
  std::vector<std::string_view>& items = scratch.items;
  const ColumnType& type = types_[bag.column];
  while (type.is_padded && items.size() > length && items.back().empty()) items.pop_back();
  if (type.is_list || items.size() + 1 != length) return;
  cell = trim(cell);
  if (items.empty() ? cell != "[]" : cell.ends_with(bag.separator)) items.emplace_back();
}

bool ColumnRowWriter::read_bags(Cells cells, std::span<const size_t> lengths, Scratch& scratch,
                                std::vector<uint32_t>& words) const {
  const size_t first_id = words.size();
  scratch.ids = 0;
  for (size_t i = 0; i < bags_.size(); ++i) {
    if (bags_[i].is_shared) {
      const size_t ends = shape_.dense + shape_.ids;
      const uint32_t begin = i == 0 ? 0 : words[ends + i - 1];
      const uint32_t count = words[ends + i] - begin;
      words.resize(words.size() + count);
      std::copy_n(words.data() + shape_.fixed_words() + begin, count, words.end() - count);
    } else if (!read_bag(bags_[i], cells, lengths.empty() ? 0 : lengths[i], scratch, words)) {
      return false;
    }
    words[first_id - bags_.size() + i] = words.size() - first_id;
  }
  return true;
}

bool ColumnRowWriter::read_times(const BagColumn& bag, Scratch& scratch,
                                 std::vector<uint32_t>& words) const {
  for (const std::string_view item : scratch.items) {
    const ExactNumber time = bag.time->read(item);
    if (time.fault != nullptr) return refuse(bag.column, item, time.fault, scratch);
    if (std::isnan(time.value)) return refuse(bag.column, item, "is a missing time", scratch);
    if (!(time.value >= 0 && time.value < 0x1p32)) {
      return refuse(bag.column, item,
                    "is not a time from 1970 to 2105; for milliseconds, give the column's `unit` "
                    "in data.time",
                    scratch);
    }
    words.push_back(static_cast<uint32_t>(time.value));
  }
  return true;
}

// The usual kind of bag, which can be most of a row.
[[gnu::flatten]] bool ColumnRowWriter::read_rows(const BagColumn& bag, Scratch& scratch,
                                                 std::vector<uint32_t>& words) const {
  const size_t start = words.size();
  words.resize(start + scratch.items.size());
  uint32_t* next = words.data() + start;
  for (const std::string_view item : scratch.items) {
    const bool may_be_missing = item.empty() || may_be_keyword(item);
    if (may_be_missing && bag.field.max_length == 0 && is_missing(item, rules_)) continue;
    uint64_t key = 0;
    if (!read_key(bag.column, item, scratch, key)) return false;
    *next++ = bag.table.row_of(key);
  }
  words.resize(next - words.data());
  return true;
}

void ColumnRowWriter::read_integers(const BagColumn& bag, std::span<const int64_t> ids,
                                    Scratch& scratch, std::vector<uint32_t>& words) const {
  if (scratch.keys.size() < ids.size()) scratch.keys.resize(ids.size());
  const std::span keys(scratch.keys.data(), ids.size());
  integer_keys(ids, keys, rules_);
  if (bag.field.keyed) {
    for (const uint64_t key : keys) append_id(bag.field, key, 1, words);
    return;
  }
  words.resize(words.size() + keys.size());
  std::ranges::transform(keys, words.end() - std::ssize(keys),
                         [table = bag.table](uint64_t key) { return table.row_of(key); });
}

bool ColumnRowWriter::read_bag(const BagColumn& bag, Cells cells, size_t length, Scratch& scratch,
                               std::vector<uint32_t>& words) const {
  if (bag.field.source)
    return passes(bag.column, scratch.numbers[bag.numbers].append(bag.field, words), scratch);
  if (!split(bag.column, cells, bag.separator, false, scratch)) return false;
  if (bag.field.max_length > 0) fit_sequence(bag, cells[bag.column], length, scratch);
  const std::span<const int64_t> integers = scratch.integers_of(bag.column);
  scratch.ids += scratch.items.size() + integers.size();
  if (scratch.ids > kMaxIdsInRow) {
    return refuse(bag.column, scratch.text_of(bag.column, cells),
                  fmt::format("takes the row past the limit of {} ids", kMaxIdsInRow), scratch);
  }
  if (!integers.empty()) {
    read_integers(bag, integers, scratch, words);
    return true;
  }
  if (bag.time) return read_times(bag, scratch, words);
  if (bag.weights) {
    if (!split(*bag.weights, cells, bag.weights_separator, true, scratch)) return false;
    if (scratch.weights.size() != scratch.items.size()) {
      return refuse(*bag.weights, cells[*bag.weights],
                    fmt::format("has {} weights for the {} values of {}", scratch.weights.size(),
                                scratch.items.size(), quote(bag.field.name)),
                    scratch);
    }
  }
  if (!bag.field.weighted && !bag.field.keyed) return read_rows(bag, scratch, words);
  for (size_t i = 0; i < scratch.items.size(); ++i) {
    std::string_view item = scratch.items[i];
    std::optional<std::string_view> weight_text;
    const size_t colon = bag.field.weighted ? item.rfind(':') : std::string_view::npos;
    if (bag.weights) {
      weight_text = scratch.weights[i];
    } else if (colon != std::string_view::npos) {
      weight_text = trim(item.substr(colon + 1));
      item = trim(item.substr(0, colon));
    }
    // In a sequence it keeps its place, so that parallel ones stay in line.
    if (bag.field.max_length == 0 && is_missing(item, rules_)) continue;
    Number weight = weight_text ? parse_number(*weight_text, decimal_mark_) : Number{1};
    if (weight_text && is_missing(*weight_text)) weight.fault = "is missing";
    if (weight.fault != nullptr) {
      return refuse(
          bag.weights.value_or(bag.column), item,
          fmt::format("has the weight {}, which {}", quote(weight_text.value_or("")), weight.fault),
          scratch);
    }
    uint64_t key = 0;
    if (!read_key(bag.column, item, scratch, key)) return false;
    append_id(bag.field, key, weight.value, words);
  }
  return true;
}

}  // namespace lockstep
