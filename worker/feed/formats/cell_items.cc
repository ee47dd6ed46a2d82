#include "worker/feed/formats/cell_items.h"

#include <algorithm>

#include "worker/feed/formats/values.h"
#include "worker/feed/input_limits.h"

namespace lockstep {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view unwrapped(std::string_view text) { return trim(text.substr(1, text.size() - 2)); }

bool is_quote(char c) { return c == '\'' || c == '"'; }

bool is_in_word(unsigned char c) {
  return c >= 0x80 || (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

// An apostrophe, as in "men's", neither opens nor closes a quotation.
size_t find_outside_quotes(std::string_view text, std::string_view wanted) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with(wanted)) return i;
    if (!is_quote(text[i]) || (i > 0 && is_in_word(text[i - 1]))) continue;
    const size_t close = text.find(text[i], i + 1);
    if (close != kNowhere && (close + 1 == text.size() || !is_in_word(text[close + 1]))) i = close;
  }
  return kNowhere;
}

// Python and JSON put commas between a list's items, and NumPy spaces, whatever the job says.
std::string_view separator_in_list(std::string_view list, std::string_view own) {
  const auto has = [&](std::string_view text) {
    return find_outside_quotes(list, text) != kNowhere;
  };
  if (has(own) && (own != " " || !has(", "))) return own;
  if (has(",")) return ",";
  const bool holds_numbers = list.find_first_not_of("0123456789+-.e \r\n") == kNowhere;
  return holds_numbers || is_quote(list.front()) ? " " : own;
}

}  // namespace

void split_items(std::string_view cell, std::string_view separator,
                 std::vector<std::string_view>& items) {
  items.clear();
  const bool is_column_list = separator == kListSeparator;
  if (!is_column_list) cell = trim(cell);
  const bool bracketed = !is_column_list && is_wrapped(cell, '[', ']');
  if (bracketed) cell = unwrapped(cell);
  if (!is_column_list && is_missing(cell)) return;
  if (bracketed) separator = separator_in_list(cell, separator);
  while (!cell.empty() && items.size() <= kMaxIdsInRow) {
    const size_t end = std::min(
        bracketed ? find_outside_quotes(cell, separator) : cell.find(separator), cell.size());
    std::string_view item = trim(cell.substr(0, end));
    cell.remove_prefix(std::min(end + separator.size(), cell.size()));
    if (item.empty() && separator == " ") continue;
    const bool quoted = bracketed && (is_wrapped(item, '\'', '\'') || is_wrapped(item, '"', '"'));
    items.push_back(quoted ? unwrapped(item) : item);
  }
}

}  // namespace lockstep
