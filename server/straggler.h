#pragma once

#include <optional>

#include "proto/control.pb.h"

namespace lockstep {

// The rank in `status` that holds the others up, if one does.
std::optional<control::Straggler> find_straggler(const control::ClusterStatus& status);

}  // namespace lockstep
