#include "worker/feed/formats/category.h"

#include "worker/feed/formats/values.h"
#include "worker/feed/input/encoding.h"

namespace lockstep {

std::string_view plain_category(std::string_view text) {
  if (text.empty()) return text;
  if (text.ends_with(".0")) {
    // Data frames write a column of integers this way if it has gaps.
    const std::string_view whole = text.substr(0, text.size() - 2);
    const bool is_integer =
        !whole.empty() && whole.find_first_not_of("-0123456789") == std::string_view::npos;
    return is_integer ? whole : text;
  }
  if (text.back() >= '0' && text.back() <= '9') return text;
  if (is_missing(text)) return {};
  // A single letter may stand for anything, as F does for female.
  const std::optional<bool> truth = text.size() > 1 ? parse_boolean(text) : std::nullopt;
  if (!truth) return text;
  return *truth ? "1" : "0";
}

uint64_t category_key(std::string_view text) {
  return is_surely_composed(text) ? ascii_category_key(text) : ascii_category_key(composed(text));
}

}  // namespace lockstep
