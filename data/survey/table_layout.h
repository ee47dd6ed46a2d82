// Finds how a file of delimited text is written, with no job to say so.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/formats/header.h"

namespace lockstep {

struct TextTableLayout {
  Header header;
  DecimalMark decimal_mark = DecimalMark::kPoint;
  // The job's line for the format.
  std::string format;
};

// `delimiter` may be empty. Of `names`, the first is a label; those that are columns' numbers are
// replaced by the names that the columns are given.
TextTableLayout find_table_layout(std::string_view text, const std::string& path,
                                  const std::string& delimiter, std::vector<std::string>& names);

}  // namespace lockstep
