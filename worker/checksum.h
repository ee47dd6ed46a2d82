#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace lockstep {

// XXH3-64 of a file of any size. Calls `tick` after each block. Throws RunError if it cannot read.
uint64_t file_checksum(const std::string& path, const std::function<void()>& tick = {});

}  // namespace lockstep
