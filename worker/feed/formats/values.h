// What one field's text means.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace lockstep {

std::string_view trim_slowly(std::string_view text);

// Removes spaces, control characters and no-break spaces from both ends.
inline std::string_view trim(std::string_view text) {
  const auto is_visible_ascii = [](char c) { return static_cast<signed char>(c) > ' '; };
  if (text.empty() || (is_visible_ascii(text.front()) && is_visible_ascii(text.back())))
    return text;
  return trim_slowly(text);
}

inline bool is_blank(std::string_view text) { return trim(text).empty(); }

inline bool is_wrapped(std::string_view text, char open, char close) {
  return text.size() >= 2 && text.front() == open && text.back() == close;
}

// Both know ASCII letters only.
std::string lower_case(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);

// Empty, or NA, N/A, #N/A, null, None, nan, \N, ? or -, in any letter case.
bool is_missing(std::string_view text);

// true, false, yes, no, t, f, y or n, in any letter case.
std::optional<bool> parse_boolean(std::string_view text);

// A finite number as C writes it.
std::optional<float> parse_float(std::string_view text);

enum class DecimalMark : uint8_t {
  kPoint,
  kComma,
  // Each number must show which it has, so 1,234 is refused. 1.234 has a decimal point.
  kProbablyPoint,
  // 1.234 is refused too.
  kUnknown,
};

// What a field with marks_missing holds for a missing value.
inline constexpr float kMissingValue = std::numeric_limits<float>::quiet_NaN();
inline constexpr const char* kNegativeWeight = "is negative, which a row's weight cannot be";

struct Number {
  float value = 0;
  // If not null, why there is no value. It follows the text in a message.
  const char* fault = nullptr;
};

// A number as people write it. A missing value is 0, but nan is a fault.
Number parse_number(std::string_view text, DecimalMark decimal_mark);

// sign(x) log(1 + |x|)
float signed_log1p(float value);

// The same for the counts below its size, which most values are.
using Log1pTable = std::array<float, 4096>;
const Log1pTable& log1p_table();

// Reads a label as 1 or 0, by the job's `positive` list or, without one, by whether the number is
// above 0. "1" in the list names the label "1.0" too, and "yes" the label "TRUE".
class LabelRule {
 public:
  void add_positive(std::string_view text);
  Number read(std::string_view text, DecimalMark decimal_mark) const;

 private:
  std::set<std::string> texts_;
  std::set<double> meanings_;
};

}  // namespace lockstep
