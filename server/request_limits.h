#pragma once

#include "proto/control.pb.h"

namespace lockstep {

// Each throws InputError, naming the field, for a message that is malformed or past a limit.
void check_limits(const control::Submission& submission);
void check_limits(const control::WorkerReport& report);
void check_limits(const control::RelayRequest& request);

}  // namespace lockstep
