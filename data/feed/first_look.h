#pragma once

#include <deque>

#include "data/feed/feed.h"
#include "data/input/input_file.h"

namespace lockstep {

// The feed's files, each with its fingerprint and kind. All ranks call it. If there are many files
// on one file system, each rank looks at its share of them; otherwise each looks at all of its own
// copies, and they throw InputError if those differ. `settings` must outlive the result.
std::deque<InputFile> open_files(const FeedOptions& options, ReadSettings& settings);

}  // namespace lockstep
