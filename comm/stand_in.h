// Lets one device run rank 0 of a job that has many.
#pragma once

#include <memory>

#include "comm/communicator.h"
#include "core/network.h"

namespace lockstep {

// Every peer seems to send what this rank sends, so results mean nothing. Keys are the exception:
// peer r sends those that this rank sent r steps ago, so tables get the work of as many different
// batches as there are ranks. A step's collectives hold their stream for the network's time, unless
// that `is_free`. The device must outlive the result.
std::unique_ptr<Communicator> stand_in_for(const Network& network, Device& device, bool is_free);

}  // namespace lockstep
