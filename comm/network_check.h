// Tests and times the network between a job's ranks.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/host_group.h"

namespace lockstep {

struct Timing {
  double microseconds = 0;
  double modelled = 0;
};

struct CollectiveTiming : Timing {
  Collective collective;
};

struct LinkTiming : Timing {
  int first = 0;
  int second = 0;
  bool is_within_host = false;
  // That each of the two sends the other.
  int64_t bytes = 0;

  double gigabytes_per_second() const { return static_cast<double>(bytes) / microseconds / 1e3; }
};

// All ranks call these two, and get the same results. A wrong value throws RunError.

// Each kind of collective, small and large.
std::vector<CollectiveTiming> time_collectives(const HostGroup& group);
// From each rank to the next on its host, and to the one in its place on the next host.
std::vector<LinkTiming> time_links(const HostGroup& group);

// Names the links that are much slower than their like or, between GPUs, than the model.
std::vector<std::string> slow_links(std::span<const LinkTiming> links,
                                    std::span<const std::string> host_names, DeviceKind device);

}  // namespace lockstep
