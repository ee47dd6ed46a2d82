// From a category's text to its 64-bit key. serving/export/client.py has the same rules, and
// trained models depend on them: any change to a key needs new data.rules.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "data/formats/values.h"
#include "job/rules.h"

namespace lockstep {

// The one spelling of a trimmed value, whichever program printed it: nothing if it is missing, 1 or
// 0 for a truth value of several letters, 39 for 3.9E1, and 2024-05-01 for 2024/5/1 0:00. The
// result may point into `buffer`.
std::string_view plain_category(std::string_view text, std::string& buffer,
                                int rules = kNewestRules);

// A quick test that passes most ids, hashes and names: ASCII text that is its own plain category.
[[gnu::always_inline]] inline bool is_surely_plain(std::string_view text) {
  constexpr size_t kBytes = sizeof(uint64_t);
  constexpr uint64_t kOnes = 0x0101010101010101;
  if (text.empty()) return true;
  if (may_be_keyword(text) || (text.front() == 'I' && text == "Inf")) return false;
  // The high bit of a byte is set in the first for one that is not ASCII, and in the second for a
  // colon or one below '0', as a point, a sign or a comma is.
  uint64_t wide = 0;
  uint64_t marks = 0;
  const auto add = [&](uint64_t word) __attribute__((always_inline)) {
    wide |= word;
    marks |= (word - kOnes * '0') | ((word ^ (kOnes * ':')) - kOnes);
  };
  const auto word_at = [&](size_t at) {
    uint64_t word = 0;
    std::memcpy(&word, text.data() + at, kBytes);
    return word;
  };
  if (text.size() < kBytes) {
    uint64_t word = kOnes * '0';
    for (const unsigned char c : text) word = word << 8 | c;
    add(word);
  } else {
    if (std::memcmp(text.data(), "Infinity", kBytes) == 0) return false;
    for (size_t at = 0; at + kBytes < text.size(); at += kBytes) add(word_at(at));
    add(word_at(text.size() - kBytes));
  }
  // No number or date opens with a letter. Hashes do at random, so a branch here would be slow.
  marks *= static_cast<uint64_t>(text.front() < 'A');
  return ((wide | marks) & (kOnes * 0x80)) == 0;
}

inline uint64_t key_of_plain(std::string_view text) {
  return XXH3_64bits(text.data(), text.size());
}

// XXH3-64 of the plain category, in Unicode's composed form (NFC).
uint64_t category_key(std::string_view text, int rules = kNewestRules);

// The key of each integer's decimal text. `keys` is as long as `ids`.
void integer_keys(std::span<const int64_t> ids, std::span<uint64_t> keys, int rules);

}  // namespace lockstep
