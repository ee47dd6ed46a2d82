#include "core/network.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "base/arithmetic.h"

// Times are in microseconds, and so bandwidths in bytes a microsecond: 1e3 is 1 GB/s.
namespace lockstep {
namespace {

// The ranks that take part in a collective.
struct Group {
  double ranks = 1;
  double hosts = 1;

  double remote_peers() const { return ranks - ranks / hosts; }
  // Of the bytes that a rank sends to each peer alike, the share that leaves its host.
  double remote_share() const { return remote_peers() / (ranks - 1); }
};

int members_of(const Network& network, const Ring& ring) {
  return ring.members.empty() ? network.ranks : ring.size();
}

Group group_of(const Network& network, const Ring& ring) {
  std::set<int> hosts;
  for (const int member : ring.members) hosts.insert(network.host_of(member));
  return {
      static_cast<double>(members_of(network, ring)),
      hosts.empty() ? network.host_of(network.ranks - 1) + 1 : static_cast<double>(hosts.size())};
}

struct Hops {
  double first;
  double within_host;
  double between_hosts;
};

// The latencies are those that NCCL 2.28 tunes by. The bandwidths fit published measurements.
struct Protocol {
  Hops ring;
  Hops tree;
  double within_host;
  double ring_between_hosts;
  double tree_between_hosts;
};

// LL, LL128 and Simple.
constexpr std::array<Protocol, 3> kProtocols{{
    {{6.6, 0.6, 2.7}, {6.8, 0.6, 5}, 147e3, 35e3, 35e3},
    {{14, 1.9, 4}, {14, 1.25, 8.5}, 313e3, 100e3, 100e3},
    {{8.4, 3.4, 14}, {8.4, 4, 14}, 360e3, 335e3, 100e3},
}};

// NCCL takes the fastest algorithm and protocol.
double by_ring_or_tree(const Group& group, bool is_all_reduce, double sent) {
  // Measured times exceed NCCL's own latencies by these.
  constexpr double kLaunch = 5;
  constexpr double kBetweenHosts = 1.5;
  // A ring over several hosts takes at least this long for each hop.
  constexpr double kLeastHop = 1;
  const bool is_local = group.hosts == 1;
  const double slowness = is_local ? 1 : kBetweenHosts;
  double best = std::numeric_limits<double>::max();
  for (const auto& [ring, tree, local, by_ring, by_tree] : kProtocols) {
    const double hop = is_local ? ring.within_host : std::max(ring.within_host, kLeastHop);
    const double lap = (group.ranks - group.hosts) * hop + (group.hosts - 1) * ring.between_hosts;
    best = std::min(best, slowness * (ring.first + (is_all_reduce ? 2 : 1) * lap) +
                              sent / (is_local ? local : by_ring));
    if (!is_all_reduce || is_local) continue;
    const double depth = (group.ranks / group.hosts - 1) * tree.within_host +
                         std::floor(std::log2(group.hosts)) * tree.between_hosts;
    best = std::min(best, slowness * (tree.first + 2 * depth) + sent / by_tree);
  }
  return kLaunch + best;
}

// Links reach their peak only with large blocks, so each has one line for small and one for large.
double by_direct_sends(const Group& group, double sent) {
  const double remote = sent * group.remote_share();
  const double within = std::min(11 + (sent - remote) / 200e3, 40 + (sent - remote) / 348e3);
  if (group.hosts == 1) return within;
  // Nobody has published the first of these latencies.
  const double peers = group.remote_peers();
  return std::max(within,
                  std::min(30 + 0.5 * peers + remote / 33.4e3, 30 + 4 * peers + remote / 46e3));
}

// CPU ranks send each peer its part: through shared memory, or over the link that the host shares.
double between_cpus(const Group& group, int rounds, double sent) {
  const double remote = sent * group.remote_share();
  const double latency = 10 + 4 * (group.ranks - 1) + (group.hosts > 1 ? 50 : 0);
  return rounds * latency + (sent - remote) / 5e3 + remote * group.ranks / group.hosts / 1.2e3;
}

}  // namespace

int64_t Network::sent_bytes(const Collective& collective) const {
  const int size = members_of(*this, collective.ring);
  const int64_t bytes = collective.count * size_of(collective.dtype);
  switch (collective.kind) {
    case Collective::Kind::kAllReduce:
      if (device == DeviceKind::kCpu && sums_in_one_round(bytes, size)) return bytes * (size - 1);
      return 2 * bytes * (size - 1) / size;
    case Collective::Kind::kReduce:
    case Collective::Kind::kBroadcast: return size > 1 ? bytes : 0;
    case Collective::Kind::kAllGather:
    case Collective::Kind::kReduceScatter:
    case Collective::Kind::kAllToAll: return bytes * (size - 1);
  }
  return 0;
}

double Network::microseconds(const Collective& collective) const {
  const Group group = group_of(*this, collective.ring);
  const auto sent = static_cast<double>(sent_bytes(collective));
  if (sent == 0) return 0;
  const bool is_all_reduce = collective.kind == Collective::Kind::kAllReduce;
  if (device == DeviceKind::kCpu) {
    const bool takes_two =
        is_all_reduce && !sums_in_one_round(collective.count * size_of(collective.dtype),
                                            members_of(*this, collective.ring));
    return between_cpus(group, takes_two ? 2 : 1, sent);
  }
  return collective.kind == Collective::Kind::kAllToAll
             ? by_direct_sends(group, sent)
             : by_ring_or_tree(group, is_all_reduce, sent);
}

// Each of NCCL's channels is one block, and it leaves out those that would have little to do.
int Network::multiprocessors(const Collective& collective) const {
  constexpr int64_t kLeastChannelBytes = 32 << 10;
  constexpr int64_t kMostChannels = 32;
  return static_cast<int>(
      std::clamp<int64_t>(ceil_div(sent_bytes(collective), kLeastChannelBytes), 1, kMostChannels));
}

}  // namespace lockstep
