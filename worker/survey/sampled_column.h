#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "worker/feed/formats/values.h"

namespace lockstep {

// What a sample of rows holds in one column or slot.
struct SampledColumn {
  void add(std::string_view text, DecimalMark decimal_mark, int64_t times = 1);
  // Notes that this many rows have `count` values each.
  void add_width(int count, int64_t rows = 1);
  // The values that occur once.
  int64_t singletons() const;
  bool has_fixed_width() const { return narrowest >= width; }

  std::string name;
  // Of those that are not missing.
  std::unordered_map<std::string, int64_t> counts;
  int64_t values = 0;
  int64_t numbers = 0;
  int64_t integers = 0;
  // Spelt nan, which a dense column refuses by default.
  int64_t nans = 0;
  // The most and the fewest values in a row that has any, and the rows that have several.
  int width = 1;
  int narrowest = INT32_MAX;
  int64_t rows_with_several = 0;
  // Set if its cells hold several values: what stands between them.
  std::string separator;
  // Each value has a weight, which `counts` leaves out.
  bool weighted = false;
  // Why it cannot be an input, if its file says so.
  std::string fault;
};

// The same for the items of its cells, if they hold several. Otherwise the column as it is.
SampledColumn with_cells_split(SampledColumn column, DecimalMark decimal_mark);

}  // namespace lockstep
