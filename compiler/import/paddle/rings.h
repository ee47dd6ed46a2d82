// Which ranks share each of a program's rings. Its id and init ops only say that: the coordinator
// hands out the communicators' ids, whatever device the program was written for.
#pragma once

#include <string>
#include <vector>

#include "compiler/import/paddle/rank_programs.h"
#include "compiler/ops/scope.h"

namespace lockstep {

const std::vector<std::string>& ring_setup_op_types();

// The number of ranks that the programs were written for; 0 if they do not say.
int written_ranks(const std::vector<RankProgram>& programs);

// For each of `ranks` ranks. A single program's rings hold all ranks, in order.
std::vector<ops::Rings> find_rings(const std::vector<RankProgram>& programs, int ranks);

}  // namespace lockstep
