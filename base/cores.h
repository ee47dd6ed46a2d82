// The cores that this process may use.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace lockstep {

struct Cores {
  // Names the running kernel, so containers on one machine have the same.
  std::string host;
  // The affinity mask, in ascending order.
  std::vector<int> numbers;
  // The control group that limits the process's time, and to how many cores' worth; 0 if none does.
  std::string group;
  double quota = 0;
};

// This process's. Tests give another folder in place of "/".
Cores usable_cores(const std::string& root = "");

// How many it can keep busy: those of its affinity mask, or fewer under a quota.
int core_count();

// How many a rank can keep busy. Each core, and each quota, is divided evenly among the ranks that
// may use it.
int share_of_cores(const Cores& own, std::span<const Cores> other_ranks);
// The threads that a CPU rank computes with.
int default_threads(const Cores& own, std::span<const Cores> other_ranks);

// Those of `usable` that are on the NUMA node of a PCI device, such as 0000:3b:00.0. All of them,
// if that would leave fewer than two.
std::vector<int> cores_near(const std::string& bus_id, const std::vector<int>& usable,
                            const std::string& root = "");
// Keeps this thread, and those that it starts, on these.
void stay_on(const std::vector<int>& cores);
// Lets other threads go before this one, and before those that it starts.
void give_way();

}  // namespace lockstep
