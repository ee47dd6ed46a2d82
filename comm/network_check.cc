#include "comm/network_check.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "core/network.h"
#include "core/plan_printer.h"

namespace lockstep {
namespace {

using enum Collective::Kind;

constexpr int64_t kSmallBytes = 4 << 10;
constexpr int kTrials = 3;
// A link is slow if it takes this many times as long.
constexpr double kSlowness = 2.5;

int64_t large_bytes(DeviceKind device) { return device == DeviceKind::kCuda ? 32 << 20 : 2 << 20; }

// Never zero, and unlike another rank's or a neighbour's.
uint32_t sent_value(int64_t rank, int64_t i) { return rank * 1009 + i % 997 + 1; }

uint32_t expected_value(const Collective& collective, int rank, int ranks, int64_t i) {
  const int64_t count = collective.count;
  const auto sum_at = [&](int64_t at) {
    return static_cast<uint32_t>(int64_t{1009} * ranks * (ranks - 1) / 2 +
                                 int64_t{ranks} * sent_value(0, at));
  };
  switch (collective.kind) {
    case kAllReduce:
    case kReduce: return sum_at(i);
    case kReduceScatter: return sum_at(rank * count + i);
    case kBroadcast: return sent_value(0, i);
    case kAllGather: return sent_value(i / count, i % count);
    case kAllToAll: return sent_value(i / count, rank * count + i % count);
  }
  return 0;
}

// The fastest trial's time on this rank. Only the ring's members call it.
double try_collective(const Collective& collective, Communicator& ring, const HostGroup& group) {
  const auto times_ranks_if = [&](Collective::Kind other) {
    return collective.count *
           (collective.kind == kAllToAll || collective.kind == other ? ring.size() : 1);
  };
  const int64_t sent = times_ranks_if(kReduceScatter);
  const int64_t received = times_ranks_if(kAllGather);
  // Both operands, each aligned as a plan's are.
  const int64_t result_at = round_up(sent, 64);
  std::vector<uint32_t> words(result_at + received);
  for (int64_t i = 0; i < sent; ++i) words[i] = sent_value(ring.rank(), i);

  // Small collectives run back to back, or the time would be that of the host's wait.
  const int repeats = sent * 4 < large_bytes(group.device().kind()) / 2 / ring.size() ? 20 : 1;
  const std::unique_ptr<Kernel> kernel = ring.compile(collective);
  const std::unique_ptr<Event> done = group.device().create_event();
  double fastest = std::numeric_limits<double>::max();
  group.exchange(std::as_writable_bytes(std::span(words)), [&](std::byte* buffer, Stream& stream) {
    const Launch launch = kernel->bind(std::array{buffer, buffer + 4 * result_at});
    // The first trial only brings the ranks together.
    for (int trial = 0; trial <= kTrials; ++trial) {
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < repeats; ++i) launch(stream);
      stream.record(*done);
      wait_for(*done, group.communicator(), after(std::chrono::minutes(2)), describe(collective));
      if (trial > 0) fastest = std::min(fastest, seconds_since(start) * 1e6 / repeats);
    }
  });
  for (int64_t i = 0; i < received && (collective.kind != kReduce || ring.rank() == 0); ++i) {
    const uint32_t expected = expected_value(collective, ring.rank(), ring.size(), i);
    if (words[result_at + i] == expected) continue;
    throw RunError(
        "{} gave rank {} the value {} at element {}, and not {}; do not train on these hosts until "
        "their network or devices are repaired",
        describe(collective), group.rank(), words[result_at + i], i, expected);
  }
  return fastest;
}

double slowest_of(const HostGroup& group, double own) {
  return std::ranges::max(group.gather(own));
}

}  // namespace

std::vector<CollectiveTiming> time_collectives(const HostGroup& group) {
  const std::vector<int> hosts = group.hosts();
  const DeviceKind device = group.device().kind();
  const Network network{device, group.size(), static_cast<int>(std::ranges::count(hosts, 0))};
  std::vector<CollectiveTiming> timings;
  for (const auto kind : {kAllReduce, kAllGather, kReduceScatter, kAllToAll, kBroadcast, kReduce}) {
    const bool has_blocks = kind == kAllGather || kind == kReduceScatter || kind == kAllToAll;
    for (const int64_t bytes : {kSmallBytes, large_bytes(device)}) {
      const Collective collective{kind, DType::kU32,
                                  ceil_div(bytes / 4, has_blocks ? group.size() : 1)};
      const double own = try_collective(collective, *group.communicator(), group);
      timings.push_back({{slowest_of(group, own), network.microseconds(collective)}, collective});
    }
  }
  return timings;
}

std::vector<LinkTiming> time_links(const HostGroup& group) {
  std::map<int, std::vector<int>> by_host;
  const std::vector<int> hosts = group.hosts();
  for (int rank = 0; rank < group.size(); ++rank) by_host[hosts[rank]].push_back(rank);
  // No rank is in two rings of one id, so those connect side by side.
  std::multimap<int, std::vector<int>> pairs;
  int host_number = 0;
  for (auto host = by_host.begin(); host != by_host.end(); ++host, ++host_number) {
    const std::vector<int>& own = host->second;
    const auto next = std::next(host);
    for (int i = 0; i < std::ssize(own); ++i) {
      if (i > 0) pairs.insert({1 + i % 2, {own[i - 1], own[i]}});
      if (next != by_host.end())
        pairs.insert({3 + host_number % 2, {own[i], next->second[i % next->second.size()]}});
    }
  }
  const auto ring_of = [&](int id, const std::vector<int>& members) {
    return std::ranges::count(members, group.rank()) > 0
               ? &group.communicator()->ring({id, members})
               : nullptr;
  };
  for (const auto& [id, members] : pairs) ring_of(id, members);

  const DeviceKind device = group.device().kind();
  const Collective swap{kAllToAll, DType::kU32, large_bytes(device) / 4};
  std::vector<LinkTiming> links;
  for (const auto& [id, members] : pairs) {
    Communicator* ring = ring_of(id, members);
    const double time = slowest_of(group, ring ? try_collective(swap, *ring, group) : 0);
    const bool is_within_host = hosts[members[0]] == hosts[members[1]];
    links.push_back({{time, Network{device, 2, is_within_host ? 2 : 1}.microseconds(swap)},
                     members[0],
                     members[1],
                     is_within_host,
                     large_bytes(device)});
  }
  return links;
}

std::vector<std::string> slow_links(std::span<const LinkTiming> links,
                                    std::span<const std::string> host_names, DeviceKind device) {
  std::vector<std::string> warnings;
  for (const bool within : {true, false}) {
    std::vector<LinkTiming> alike;
    std::ranges::copy_if(links, std::back_inserter(alike),
                         [&](const LinkTiming& link) { return link.is_within_host == within; });
    if (alike.empty()) continue;
    std::ranges::sort(alike, {}, &LinkTiming::microseconds);
    const LinkTiming& usual = alike[(alike.size() - 1) / 2];
    const char* where = within ? "within a host" : "between hosts";
    if (device == DeviceKind::kCuda && usual.microseconds > kSlowness * usual.modelled) {
      warnings.push_back(fmt::format(
          "links {} carry {:.3g} GB/s, and {} would carry {:.3g}; NCCL_DEBUG=INFO shows what NCCL "
          "uses",
          where, usual.gigabytes_per_second(), within ? "NVLink" : "400G InfiniBand",
          usual.gigabytes_per_second() * usual.microseconds / usual.modelled));
    }
    for (const LinkTiming& link : alike) {
      if (link.microseconds <= kSlowness * usual.microseconds) continue;
      warnings.push_back(format_message(
          "the link between rank {} on {} and rank {} on {} carries {:.3g} GB/s, and others {} "
          "{:.3g}; check its cable, its card, and what else uses it",
          link.first, host_names[link.first], link.second, host_names[link.second],
          link.gigabytes_per_second(), where, usual.gigabytes_per_second()));
    }
  }
  return warnings;
}

}  // namespace lockstep
