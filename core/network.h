// What a collective costs, by a model of the network. docs/scaling.md states its figures.
#pragma once

#include <cstdint>

#include "core/collective.h"
#include "core/target.h"

namespace lockstep {

inline constexpr int kUsualRanksPerHost = 8;

// Hosts of H100s on NVSwitch, with one 400G link for each GPU; or hosts of CPUs on 10G Ethernet.
struct Network {
  // How long the collective takes when all its ranks start together.
  double microseconds(const Collective& collective) const;
  // What one rank sends for it.
  int64_t sent_bytes(const Collective& collective) const;
  // The GPU's multiprocessors that NCCL holds meanwhile.
  int multiprocessors(const Collective& collective) const;

  // Hosts take the ranks in order.
  int host_of(int rank) const { return rank / ranks_per_host; }

  DeviceKind device = DeviceKind::kCuda;
  int ranks = 1;
  int ranks_per_host = kUsualRanksPerHost;
};

// Whether CPU ranks each send all of a tensor to all others, which costs less than a second round.
constexpr bool sums_in_one_round(int64_t bytes, int ranks) {
  return ranks <= 2 || bytes * (ranks - 1) <= 128 << 10;
}

}  // namespace lockstep
