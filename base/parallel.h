#pragma once

#include <cstdint>
#include <functional>

namespace lockstep {

// Calls `work` for each number below `count`, on up to `threads` threads, this one among them. Once
// a call throws, no more begin, and it throws when the others have ended.
void parallel_for(int64_t count, int64_t threads, const std::function<void(int64_t)>& work);

// Cuts the numbers below `count` into `parts` runs of about equal length, and works on these side
// by side, as far as there are cores.
void parallel_ranges(int64_t count, int64_t parts,
                     const std::function<void(int64_t part, int64_t begin, int64_t end)>& work);

}  // namespace lockstep
