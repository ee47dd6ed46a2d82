// How many tokens a plan has room for. A batch with more is never cut: the step is compiled again.
#pragma once

#include <vector>

#include "comm/host_group.h"
#include "core/plan.h"
#include "data/feed/batch_source.h"

namespace lockstep {

class StateMemory;

// Whether the batch's ragged ids and tokens fit the plan's capacities.
bool fits(const Batch& batch, const Plan& plan);

// Raises the capacities in `sizes` to what the batches of all ranks need, with some to spare. All
// ranks call it. A training plan keeps them in `kept`, so that a resumed run has the same ones.
void fit_token_capacities(const Batch& batch, const std::vector<ListLayout>& lists,
                          const BatchLayout& layout, const HostGroup& group, StateMemory* kept,
                          ListSizes& sizes);

}  // namespace lockstep
