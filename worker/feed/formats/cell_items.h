// The values of a cell that holds several.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// What a list column's cell has after each item.
inline constexpr std::string_view kListSeparator{"\0", 1};

// The trimmed items of a cell such as a|b, or of a list as Python, JSON or NumPy prints it. A
// missing cell has none. It stops at the first item past kMaxIdsInRow. Items point into the cell,
// or into `decoded` if they had escapes.
void split_items(std::string_view cell, std::string_view separator,
                 std::vector<std::string_view>& items, std::string& decoded);

}  // namespace lockstep
