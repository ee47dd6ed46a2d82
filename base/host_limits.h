// Limits of the host that slow training down, or make NCCL fail in ways that are hard to trace.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

struct HostLimits {
  uint64_t locked_bytes = 0;
  uint64_t shared_memory_bytes = 0;
  int usable_cores = 0;
  int cores = 0;
  bool has_infiniband = false;
};

// Raises this process's soft limits to the hard ones first.
HostLimits raise_host_limits();

// Each names the limit and the cure.
std::vector<std::string> limit_warnings(const HostLimits& limits);

}  // namespace lockstep
