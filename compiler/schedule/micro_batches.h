// Lowers the parts of a step one by one, and joins their tasks.
#pragma once

#include <vector>

#include "compiler/lower/lowered.h"

namespace lockstep {

// The tasks of a step whose rows are run in `options.micro_batches` pieces. Sums over rows are
// added up over the pieces, and everything else happens once. It fills `linked`'s buffers and plan.
std::vector<Task> make_micro_batch_tasks(const Graph& graph, const CompileOptions& options,
                                         Lowered& linked);

}  // namespace lockstep
