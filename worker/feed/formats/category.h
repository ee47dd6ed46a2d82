// From a category's text to its 64-bit key. Exported models depend on these rules.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>
#include <string_view>

namespace lockstep {

// What a trimmed category is called once the spellings that tools add are gone: nothing if it is
// missing, 1 or 0 for a truth value of several letters, and 39 for 39.0.
std::string_view plain_category(std::string_view text);

inline uint64_t ascii_category_key(std::string_view text) {
  constexpr size_t kLongestSpelling = 5;
  if (text.size() <= kLongestSpelling || text.ends_with(".0")) text = plain_category(text);
  return XXH3_64bits(text.data(), text.size());
}

// XXH3-64 of the plain category, in Unicode's composed form (NFC).
uint64_t category_key(std::string_view text);

}  // namespace lockstep
