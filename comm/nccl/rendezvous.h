// Everything that comes before ncclCommInitRank.
#pragma once

#include <nccl.h>

#include <string>
#include <string_view>

#include "comm/backends/backend.h"

namespace lockstep::cuda {

// Throws InputError if the loaded NCCL does not fit the header that this module was compiled with.
void check_nccl_library();

// `action` completes "cannot ...".
void check_nccl(ncclResult_t result, std::string_view action);

// Refuses ranks with different NCCL versions, sets NCCL's environment variables, and returns the id
// that rank 0 made. All ranks call it.
ncclUniqueId agree_on_id(const std::string& bus_id, const CommunicatorOptions& options,
                         IdExchange& exchange, Deadline deadline);

}  // namespace lockstep::cuda
