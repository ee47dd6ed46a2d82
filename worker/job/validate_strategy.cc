#include "proto/job.pb.h"
#include "worker/job/problems.h"

namespace lockstep {

void validate_strategy(const Job& job, JobProblems& problems) {
  const Strategy& strategy = job.strategy();
  problems.check_range("strategy.bucket_bytes", strategy.bucket_bytes(), 1, kUnlimited);
  if (strategy.has_cpu_threads()) {
    problems.check_range("strategy.cpu_threads", strategy.cpu_threads(), 1, 1024);
  }
}

}  // namespace lockstep
