#include "data/formats/category.h"

#include <array>
#include <bit>
#include <charconv>

#include "base/text/encoding.h"
#include "data/formats/decimal.h"
#include "data/formats/time_text.h"
#include "data/formats/values.h"

namespace lockstep {
namespace {

// Data frames write a column of integers this way if it has gaps.
std::string_view without_point_zero(std::string_view text) {
  if (!text.ends_with(".0")) return text;
  const std::string_view whole = text.substr(0, text.size() - 2);
  const bool is_integer =
      !whole.empty() && whole.find_first_not_of("-0123456789") == std::string_view::npos;
  return is_integer ? whole : text;
}

std::optional<std::string> plain_number_or_time(std::string_view text) {
  if (text == "Inf" || text == "Infinity") return "inf";
  if (text == "-Inf" || text == "-Infinity") return "-inf";
  if (!is_digit(text[0]) && text[0] != '-' && text[0] != '.') return std::nullopt;
  if (std::optional<Decimal> number = read_decimal(text)) return plain_number(std::move(*number));
  const std::string_view whole = text.substr(0, text.find('.'));
  const size_t mark = whole.find_first_of(", '");
  if (mark == whole.npos || !is_grouped(whole, whole[mark])) return plain_time(text);
  std::string joined(whole);
  std::erase(joined, whole[mark]);
  joined += text.substr(whole.size());
  const std::optional<Decimal> number = read_decimal(joined);
  return number ? std::optional(plain_number(*number)) : std::nullopt;
}

bool has_up_to_eight_digits(int64_t id) { return id > 0 && id < 100'000'000; }

// The eight digits' values, a byte each, made without a branch: two groups of four, then four of
// two. The multiplications divide each group by 100 and by 10.
uint64_t eight_digits(uint32_t count) {
  static_assert(std::endian::native == std::endian::little);
  const uint64_t fours = count / 10'000 | uint64_t{count % 10'000} << 32;
  const uint64_t hundreds = (fours * 10'486 >> 20) & 0x0000'007f'0000'007f;
  const uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
  const uint64_t tens = (twos * 103 >> 10) & 0x000f'000f'000f'000f;
  return tens | (twos - 10 * tens) << 8;
}

[[gnu::flatten]] uint64_t key_of_digits(uint64_t digits) {
  const size_t zeros = std::countr_zero(digits) / 8 % 8;
  const uint64_t text = (digits | 0x3030'3030'3030'3030) >> 8 * zeros;
  return XXH3_64bits(&text, sizeof text - zeros);
}

uint64_t key_of_any_integer(int64_t id, int rules) {
  std::array<char, 20> digits{};
  const std::string_view text(digits.data(), std::to_chars(digits.begin(), digits.end(), id).ptr);
  return id < 0 ? category_key(text, rules) : key_of_plain(text);
}

}  // namespace

std::string_view plain_category(std::string_view text, std::string& buffer, int rules) {
  if (text.empty()) return text;
  if (may_be_keyword(text)) {
    if (is_missing(text, rules)) return {};
    // A single letter may stand for anything, as F does for female.
    const std::optional<bool> truth = text.size() > 1 ? parse_boolean(text) : std::nullopt;
    if (truth) return *truth ? "1" : "0";
  }
  if (rules != kFirstRules) {
    if (std::optional<std::string> plain = plain_number_or_time(text)) {
      return buffer = std::move(*plain);
    }
  }
  return without_point_zero(text);
}

uint64_t category_key(std::string_view text, int rules) {
  std::string buffer;
  if (is_surely_composed(text)) return key_of_plain(plain_category(text, buffer, rules));
  return key_of_plain(plain_category(composed(text), buffer, rules));
}

// Two short loops let the processor work on several ids at once, which one long loop does not.
void integer_keys(std::span<const int64_t> ids, std::span<uint64_t> keys, int rules) {
  for (size_t i = 0; i < ids.size(); ++i) keys[i] = eight_digits(static_cast<uint32_t>(ids[i]));
  for (size_t i = 0; i < ids.size(); ++i) {
    keys[i] =
        has_up_to_eight_digits(ids[i]) ? key_of_digits(keys[i]) : key_of_any_integer(ids[i], rules);
  }
}

}  // namespace lockstep
