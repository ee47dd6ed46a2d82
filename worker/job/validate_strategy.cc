#include "proto/job.pb.h"
#include "worker/job/problems.h"

namespace lockstep {

void validate_strategy(const Job& job, JobProblems& problems) {
  problems.check_range("strategy.bucket_bytes", job.strategy().bucket_bytes(), 1, kUnlimited);
}

}  // namespace lockstep
