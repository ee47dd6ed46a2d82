#include "comm/cores.h"

#include "base/cores.h"
#include "base/task_pool.h"
#include "devices/cpu/device.h"
#include "proto/host.pb.h"

namespace lockstep {

Threads share_cores(const HostGroup& group, int wanted) {
  const Cores own = usable_cores();
  host::Cores message;
  message.set_host(own.host);
  message.set_group(own.group);
  message.mutable_numbers()->Add(own.numbers.begin(), own.numbers.end());
  std::vector<Cores> others;
  for (const host::Cores& other : group.gather(message)) {
    others.push_back(
        {other.host(), {other.numbers().begin(), other.numbers().end()}, other.group()});
  }
  others.erase(others.begin() + group.rank());
  Threads threads{.parsing = parse_threads_for(share_of_cores(own, others))};
  if (group.device().kind() != DeviceKind::kCpu) return threads;
  threads.computing = wanted > 0 ? wanted : default_threads(own, others);
  set_cpu_threads(group.device(), threads.computing);
  return threads;
}

}  // namespace lockstep
