#include "worker/survey/sampled_column.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "worker/feed/formats/cell_items.h"

namespace lockstep {
namespace {

// Of the cells that are not missing.
constexpr double kShareWithBars = 0.02;
constexpr double kShareWithOtherSeparators = 0.2;
// So few amounts serve well as categories.
constexpr size_t kMostAmountsAsCategories = 50;

bool has_weight(std::string_view item, DecimalMark mark) {
  const size_t colon = item.rfind(':');
  return colon != std::string_view::npos && !is_missing(trim(item.substr(colon + 1))) &&
         parse_number(trim(item.substr(colon + 1)), mark).fault == nullptr;
}

SampledColumn split_at(const SampledColumn& column, const std::string& separator,
                       DecimalMark mark) {
  SampledColumn split = {.name = column.name, .separator = separator};
  std::vector<std::string_view> items;
  std::string decoded;
  split.weighted = std::ranges::all_of(column.counts, [&](const auto& entry) {
    split_items(entry.first, separator, items, decoded);
    return std::ranges::all_of(items, [&](auto item) { return has_weight(item, mark); });
  });
  for (const auto& [cell, times] : column.counts) {
    split_items(cell, separator, items, decoded);
    split.add_width(static_cast<int>(items.size()), times);
    for (const std::string_view item : items) {
      split.add(split.weighted ? trim(item.substr(0, item.rfind(':'))) : item, mark, times);
    }
  }
  return split;
}

// "Paris, France" and "2024-05-01 09:30" are not lists, but "red blue" beside "blue" and "red" is.
bool is_list(const SampledColumn& whole, const SampledColumn& split) {
  const double share =
      static_cast<double>(split.rows_with_several) / static_cast<double>(whole.values);
  if (split.separator == "|") return share >= kShareWithBars;
  if (share < kShareWithOtherSeparators) return false;
  if (split.weighted || split.numbers == split.values) return true;
  if (split.has_fixed_width()) return split.counts.size() * 2 < whole.counts.size();
  return split.counts.size() < whole.counts.size() || whole.singletons() * 2 > whole.values;
}

// Such as "12.5%" or "-$1,200.00".
bool is_amount(std::string_view cell) {
  for (const std::string_view sign : {"%", "$", "€", "£", "¥", "₹"}) {
    const size_t at = cell.find(sign);
    if (at == std::string_view::npos) continue;
    const std::string rest = std::string(cell).erase(at, sign.size());
    return parse_number(trim(rest), DecimalMark::kPoint).fault == nullptr ||
           parse_number(trim(rest), DecimalMark::kComma).fault == nullptr;
  }
  return false;
}

bool holds_amounts(const SampledColumn& column) {
  int64_t amounts = 0;
  for (const auto& [cell, times] : column.counts) amounts += is_amount(cell) ? times : 0;
  return amounts * 2 > column.values;
}

}  // namespace

void SampledColumn::add(std::string_view text, DecimalMark decimal_mark, int64_t times) {
  if (equal_ignoring_case(text, "nan")) nans += times;
  if (is_missing(text)) return;
  values += times;
  counts[std::string(text)] += times;
  const Number number = parse_number(text, decimal_mark);
  if (number.fault != nullptr) return;
  numbers += times;
  if (number.value == std::floor(number.value)) integers += times;
}

void SampledColumn::add_width(int count, int64_t rows) {
  if (count == 0) return;
  width = std::max(width, count);
  narrowest = std::min(narrowest, count);
  if (count > 1) rows_with_several += rows;
}

int64_t SampledColumn::singletons() const {
  return std::ranges::count_if(counts, [](const auto& entry) { return entry.second == 1; });
}

SampledColumn with_cells_split(SampledColumn column, DecimalMark decimal_mark) {
  if (!column.separator.empty()) return split_at(column, column.separator, decimal_mark);
  if (column.numbers == column.values) return column;
  if (holds_amounts(column)) {
    if (column.counts.size() > kMostAmountsAsCategories) {
      column.fault = "holds numbers with a % or a currency sign. Remove the signs to use it";
    }
    return column;
  }
  for (const char* separator : {"|", ";", ",", " "}) {
    const auto has_it = [&](const auto& entry) {
      return entry.first.find(separator) != std::string::npos;
    };
    if (std::ranges::none_of(column.counts, has_it)) continue;
    SampledColumn split = split_at(column, separator, decimal_mark);
    if (is_list(column, split)) return split;
  }
  return column;
}

}  // namespace lockstep
