#include "base/cores.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "base/control_groups.h"

namespace lockstep {
namespace {

// A step's kernels are too short to keep more busy.
constexpr int kMostDefaultThreads = 16;
// That Linux supports.
constexpr int kMostCores = 8192;

// Reads either version's files. Both fail to parse, or are negative, when there is no limit.
double quota_of(const std::string& folder) {
  double time = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> time >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> time;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? time / period : 0;
}

// Keeps the tightest limit of this process's groups.
void find_quota(const std::string& root, Cores& cores) {
  for (const std::string& folder : control_groups("cpu", root)) {
    const double quota = quota_of(folder);
    struct stat status{};
    if (quota > 0 && (cores.quota == 0 || quota < cores.quota) &&
        stat(folder.c_str(), &status) == 0) {
      cores.quota = quota;
      // Every container calls its own group "/".
      cores.group = std::to_string(status.st_ino);
    }
  }
}

}  // namespace

Cores usable_cores(const std::string& root) {
  Cores cores;
  std::ifstream(root + "/proc/sys/kernel/random/boot_id") >> cores.host;
  std::vector<cpu_set_t> mask(kMostCores / CPU_SETSIZE);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) {
    for (size_t core = 0; core < bytes * 8; ++core) {
      if (CPU_ISSET_S(core, bytes, mask.data())) cores.numbers.push_back(static_cast<int>(core));
    }
  }
  find_quota(root, cores);
  return cores;
}

int core_count() {
  const Cores cores = usable_cores();
  const int allowed = std::max(static_cast<int>(cores.numbers.size()), 1);
  return cores.quota > 0 ? std::min(allowed, static_cast<int>(std::ceil(cores.quota))) : allowed;
}

int share_of_cores(const Cores& own, std::span<const Cores> other_ranks) {
  const auto users = [&](const auto& shares) {
    return 1 + static_cast<double>(std::ranges::count_if(other_ranks, [&](const Cores& other) {
             return other.host == own.host && shares(other);
           }));
  };
  double share = 0;
  for (int core : own.numbers) {
    share += 1 / users([&](const Cores& other) {
               return std::ranges::binary_search(other.numbers, core);
             });
  }
  if (own.quota > 0) {
    const double sharers = users([&](const Cores& other) { return other.group == own.group; });
    share = std::min(share, own.quota / sharers);
  }
  constexpr double kRounding = 1e-6;
  return std::max(static_cast<int>(share + kRounding), 1);
}

int default_threads(const Cores& own, std::span<const Cores> other_ranks) {
  return std::min(share_of_cores(own, other_ranks), kMostDefaultThreads);
}

std::vector<int> cores_near(const std::string& bus_id, const std::vector<int>& usable,
                            const std::string& root) {
  std::vector<int> near;
  // Such as "0-15,32-47".
  std::ifstream list(root + "/sys/bus/pci/devices/" + bus_id + "/local_cpulist");
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    std::ranges::copy_if(usable, std::back_inserter(near),
                         [&](int core) { return core >= first && core <= last; });
  }
  return near.size() < 2 ? usable : near;
}

void stay_on(const std::vector<int>& cores) {
  std::vector<cpu_set_t> mask(kMostCores / CPU_SETSIZE);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  for (const int core : cores) CPU_SET_S(core, bytes, mask.data());
  sched_setaffinity(0, bytes, mask.data());
}

// On Linux, each thread has its own niceness.
void give_way() { setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 10); }

}  // namespace lockstep
