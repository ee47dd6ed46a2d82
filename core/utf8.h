#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// Bytes that are not UTF-8 become \xNN. A protobuf string that held one would not parse.
std::string valid_utf8(std::string_view text);

}  // namespace lockstep
