#include "data/formats/cell_items.h"

#include <algorithm>

#include "data/formats/printed_list.h"
#include "data/formats/values.h"
#include "job/limits.h"

namespace lockstep {
namespace {

// Between an array's items, and between a map's key and its value.
constexpr std::string_view kHiveSeparator = "\2";
constexpr char kHiveColon = '\3';

void split_plainly(std::string_view cell, std::string_view separator,
                   std::vector<std::string_view>& items) {
  const bool keeps_empty = separator != " ";
  while (!cell.empty() && items.size() <= kMaxIdsInRow) {
    const size_t end = std::min(
        separator.size() == 1 ? cell.find(separator.front()) : cell.find(separator), cell.size());
    const std::string_view item = trim(cell.substr(0, end));
    cell.remove_prefix(std::min(end + separator.size(), cell.size()));
    if (keeps_empty || !item.empty()) items.push_back(item);
  }
}

bool is_from_hive(std::string_view cell) {
  return std::ranges::any_of(cell,
                             [](char c) { return c == kHiveSeparator[0] || c == kHiveColon; });
}

}  // namespace

const char* split_items(std::string_view cell, std::string_view separator,
                        std::vector<std::string_view>& items, std::string& decoded, int rules) {
  items.clear();
  decoded.clear();
  if (separator == kListSeparator) {
    split_plainly(cell, separator, items);
    return nullptr;
  }
  if (rules != kFirstRules && is_from_hive(cell)) {
    std::ranges::replace(decoded = cell, kHiveColon, ':');
    split_plainly(decoded, kHiveSeparator, items);
    return nullptr;
  }
  cell = trim(cell);
  if (const std::optional<PrintedList> list = printed_list(cell, rules)) {
    return split_list(*list, separator, rules, items, decoded);
  }
  // As pandas cuts a long cell short.
  if (rules != kFirstRules && cell.starts_with('[') && cell.ends_with("...")) return kElidedList;
  if (!is_missing(cell, rules)) split_plainly(cell, separator, items);
  return nullptr;
}

}  // namespace lockstep
