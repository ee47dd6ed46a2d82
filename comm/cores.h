#pragma once

#include "comm/host_group.h"

namespace lockstep {

struct Threads {
  // 0 for a GPU.
  int computing = 0;
  int parsing = 0;
};

// Finds this rank's share of the cores that it may run on. A CPU device gets that many threads, or
// `wanted` unless that is 0. All ranks call it, before their first kernel.
Threads share_cores(const HostGroup& group, int wanted);

}  // namespace lockstep
