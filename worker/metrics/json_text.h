// Values for the JSON that reports and metrics are written in.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

// Nine digits, or null if it is absent or not finite.
std::string json_number(std::optional<double> value);
// In quotes. Bytes that are not UTF-8 are replaced.
std::string json_string(std::string_view text);

}  // namespace lockstep
