#pragma once

#include "proto/control.pb.h"

namespace lockstep {

inline bool is_finished(const control::JobStatus& job) {
  return job.state() == control::STOPPED || job.state() == control::FAILED ||
         job.state() == control::SUCCEEDED;
}

}  // namespace lockstep
