#include "base/host_limits.h"

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <filesystem>

#include "base/cores.h"

namespace lockstep {
namespace {

// InfiniBand fails at systemd's default of 8 MiB. Docker's 64 MiB of /dev/shm are too few for NCCL.
constexpr uint64_t kLeastLockedBytes = uint64_t{1} << 30;
constexpr uint64_t kLeastSharedBytes = uint64_t{128} << 20;

template <typename Resource>
uint64_t raise_limit(Resource resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(resource, &limit);
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

}  // namespace

HostLimits raise_host_limits() {
  raise_limit(RLIMIT_NOFILE);
  std::error_code absent;
  struct statvfs shared{};
  statvfs("/dev/shm", &shared);
  return {.locked_bytes = raise_limit(RLIMIT_MEMLOCK),
          .shared_memory_bytes = shared.f_blocks * shared.f_frsize,
          .usable_cores = static_cast<int>(usable_cores().numbers.size()),
          .cores = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)),
          .has_infiniband = !std::filesystem::is_empty("/sys/class/infiniband", absent) && !absent};
}

std::vector<std::string> limit_warnings(const HostLimits& limits) {
  std::vector<std::string> warnings;
  if (limits.has_infiniband && limits.locked_bytes < kLeastLockedBytes) {
    warnings.push_back(fmt::format(
        "locked memory is limited to {} KiB, too little for NCCL over InfiniBand; raise it with "
        "`ulimit -l unlimited` or LimitMEMLOCK=infinity",
        limits.locked_bytes >> 10));
  }
  if (limits.shared_memory_bytes < kLeastSharedBytes) {
    warnings.push_back(fmt::format(
        "/dev/shm holds only {} MiB, and NCCL needs it between the GPUs of a host; enlarge it, as "
        "with Docker's --shm-size=1g",
        limits.shared_memory_bytes >> 20));
  }
  if (limits.usable_cores == 1 && limits.cores > 1) {
    warnings.push_back(fmt::format(
        "this rank is bound to one core of {}, so reading and training take turns; pass "
        "`--bind-to none` to mpirun, or --cpus-per-task to srun",
        limits.cores));
  }
  return warnings;
}

}  // namespace lockstep
