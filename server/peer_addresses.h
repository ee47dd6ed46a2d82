#pragma once

#include <string>
#include <vector>

#include "server/worker_choice.h"

namespace lockstep {

// For each rank, the local address at which the others reach it. A host's ranks all get the same:
// that of the link by which it reaches the coordinator, or else that of the link which is most like
// the other hosts'.
std::vector<std::string> peer_addresses(const Workers& members);

}  // namespace lockstep
