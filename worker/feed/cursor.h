// To and from proto/cursor.proto.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "worker/feed/deal.h"

namespace lockstep {

class InputSet;

struct Tally {
  int epoch = 0;
  int64_t trained = 0;
  int64_t dropped = 0;
  int64_t rejected_before = 0;
  int64_t rejected_in_epoch = 0;
};

// `lanes` has those of this rank's lanes that have begun the epoch.
std::string save_cursor(InputSet& input, const Tally& tally, const std::map<int, LaneWork>& lanes);

// Gives `input` the work that all the ranks' cursors leave, and returns their sum. Throws
// InputError if the files are not the same.
Tally restore_cursors(InputSet& input, const std::vector<std::string>& cursors);

}  // namespace lockstep
