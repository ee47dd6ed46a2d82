#pragma once

#include <vector>

#include "core/stage.h"

namespace lockstep {

// Joins stages of one group that cover the same points into stages with several results, so that
// values pass between them in registers.
std::vector<Stage> merge_stages(std::vector<Stage> stages);

}  // namespace lockstep
