#pragma once

#include <vector>

#include "compiler/lower/lowered.h"

namespace lockstep {

// Whether each row of the stage touches only the same row of the buffer.
bool stays_in_row(const Stage& stage, const Access& access, const BufferInfo& buffer);

// A level for each operation. Stages of one level can share a launch: where one needs another's
// result, it needs only its own tile's. All else that an operation needs is at lower levels.
std::vector<int> assign_levels(const Lowered& lowered);

}  // namespace lockstep
