// Fleet's data-parallel programs. Lockstep sums gradients over ranks by itself, so such a program
// is turned back into the one that a single rank would run on the joined batch.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/ops/source_program.h"

namespace lockstep {

// The ops that strip_data_parallel() understands.
const std::vector<std::string_view>& data_parallel_op_types();

// Removes the ops that set up communicators, broadcast first values, wait for streams, and sum
// parameters' gradients; any other collective stays. Returns the number of ranks that gradients
// were summed over, which is 1 if they were not.
int strip_data_parallel(ops::SourceProgram& main, ops::SourceProgram& startup);

}  // namespace lockstep
