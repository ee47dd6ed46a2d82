// What a file of unknown layout holds, from a sample of its rows.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "worker/feed/formats/values.h"

namespace lockstep {

struct SampledColumn {
  void add(std::string_view text, DecimalMark decimal_mark);
  // The values that occur once.
  int64_t singletons() const;

  std::string name;
  // Of those that are not missing.
  std::unordered_map<std::string, int64_t> counts;
  int64_t values = 0;
  int64_t numbers = 0;
  int64_t integers = 0;
  // Spelt nan, which a dense column refuses.
  int64_t nans = 0;
  float magnitude = 0;
  // The most values in one row.
  int width = 1;
};

struct FileSample {
  // The job's line for the format, such as "criteo {}".
  std::string format;
  // Whether sparse fields take integers, and not any text.
  bool has_slots = false;
  std::vector<SampledColumn> columns;
  size_t label = 0;
  int64_t rows = 0;
  // Rows of another width than the header's.
  int64_t odd_rows = 0;
  int64_t estimated_file_rows = 0;
};

// Reads up to 16 MiB, from all over the file if it is plain. `label` is a column's name or, in a
// file that has no header, its number from 1. Throws InputError if there is no such column.
FileSample sample_file(const std::string& path, const std::string& label);

}  // namespace lockstep
