#include "worker/feed/formats/cell_items.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "worker/feed/formats/values.h"
#include "worker/feed/input_limits.h"

namespace lockstep {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view unwrapped(std::string_view text) { return trim(text.substr(1, text.size() - 2)); }

bool is_quote(char c) { return c == '\'' || c == '"'; }

bool is_in_word(unsigned char c) {
  return c >= 0x80 || c == '\\' || (c >= '0' && c <= '9') ||
         ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

size_t find_closing_quote(std::string_view text, size_t opening) {
  for (size_t i = opening + 1; i < text.size(); i += text[i] == '\\' ? 2 : 1) {
    if (text[i] == text[opening]) return i;
  }
  return kNowhere;
}

// An apostrophe, as in "men's", neither opens nor closes a quotation.
size_t find_outside_quotes(std::string_view text, std::string_view wanted) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with(wanted)) return i;
    if (!is_quote(text[i]) || (i > 0 && is_in_word(text[i - 1]))) continue;
    const size_t close = find_closing_quote(text, i);
    if (close != kNowhere && (close + 1 == text.size() || !is_in_word(text[close + 1]))) i = close;
  }
  return kNowhere;
}

bool holds_plain_values(std::string_view list) {
  while (!list.empty()) {
    const std::string_view word = trim(list.substr(0, list.find(' ')));
    const bool is_number = word.find_first_not_of("0123456789+-.e") == kNowhere;
    if (!is_number && word != "nan" && word != "None" && word != "True" && word != "False") {
      return false;
    }
    list.remove_prefix(std::min(list.find(' '), list.size() - 1) + 1);
  }
  return true;
}

// With JSON's escapes, and Python's of an apostrophe. Text with any other stays as it is.
std::string_view unescaped(std::string_view item, std::string& decoded) {
  if (item.find('\\') == kNowhere) return item;
  std::string literal = "\"";
  for (size_t i = 0; i < item.size(); ++i) {
    const bool is_escape = item[i] == '\\' && i + 1 < item.size();
    if (is_escape) ++i;
    if (item[i] == '"' || (is_escape && item[i] != '\'')) literal += '\\';
    literal += item[i];
  }
  const auto text = nlohmann::json::parse(literal + '"', nullptr, false);
  if (!text.is_string()) return item;
  const size_t start = decoded.size();
  decoded += text.get_ref<const std::string&>();
  return trim(std::string_view(decoded).substr(start));
}

std::string_view value_in_list(std::string_view item, std::string& decoded) {
  if (is_wrapped(item, '\'', '\'') || is_wrapped(item, '"', '"')) {
    return unescaped(unwrapped(item), decoded);
  }
  // NumPy writes 7.0 as "7.".
  const bool ends_in_point = item.size() > 1 && item.ends_with('.') &&
                             item.find_first_not_of("-0123456789") == item.size() - 1;
  return ends_in_point ? item.substr(0, item.size() - 1) : item;
}

// Python and JSON put commas between a list's items, and NumPy spaces, whatever the job says.
std::string_view separator_in_list(std::string_view list, std::string_view own) {
  const auto has = [&](std::string_view text) {
    return find_outside_quotes(list, text) != kNowhere;
  };
  if (has(own) && (own != " " || !has(", "))) return own;
  if (has(",")) return ",";
  return is_quote(list.front()) || holds_plain_values(list) ? " " : own;
}

}  // namespace

void split_items(std::string_view cell, std::string_view separator,
                 std::vector<std::string_view>& items, std::string& decoded) {
  items.clear();
  const bool is_column_list = separator == kListSeparator;
  if (!is_column_list) cell = trim(cell);
  const bool bracketed = !is_column_list && is_wrapped(cell, '[', ']');
  if (bracketed) cell = unwrapped(cell);
  if (!is_column_list && is_missing(cell)) return;
  if (bracketed) {
    separator = separator_in_list(cell, separator);
    // Decoding lengthens nothing, so earlier items stay where they are.
    decoded.clear();
    decoded.reserve(cell.size());
  }
  while (!cell.empty() && items.size() <= kMaxIdsInRow) {
    const size_t end = std::min(
        bracketed ? find_outside_quotes(cell, separator) : cell.find(separator), cell.size());
    const std::string_view item = trim(cell.substr(0, end));
    cell.remove_prefix(std::min(end + separator.size(), cell.size()));
    if (item.empty() && separator == " ") continue;
    items.push_back(bracketed ? value_in_list(item, decoded) : item);
  }
}

}  // namespace lockstep
