// The model against published runs of nccl-tests on H100s; docs/scaling.md names their sources.
#include "core/network.h"

#include "tests/support/test.h"

namespace lockstep {
namespace {

using enum Collective::Kind;

constexpr int64_t kMiB = 1 << 20;

// `bytes` is the size of nccl-tests: that of a rank's larger buffer.
double modelled(Collective::Kind kind, int ranks, int64_t bytes) {
  const int64_t count = kind == kAllReduce ? bytes : bytes / ranks;
  return Network{DeviceKind::kCuda, ranks}.microseconds({kind, DType::kU8, count});
}

double bus_gigabytes_per_second(Collective::Kind kind, int ranks, int64_t bytes) {
  const double factor = (kind == kAllReduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
  return factor * static_cast<double>(bytes) / modelled(kind, ranks, bytes) / 1e3;
}

auto near(double measured) { return WithinAbs(measured, 0.2 * measured); }

TEST_CASE("the network model gives published times within 20%") {
  CHECK_THAT(modelled(kAllReduce, 4, 8), near(16));
  CHECK_THAT(modelled(kAllReduce, 4, kMiB), near(24));
  CHECK_THAT(modelled(kAllReduce, 4, 4 * kMiB), near(48));
  CHECK_THAT(modelled(kAllGather, 8, 32 * kMiB), near(123));
  CHECK_THAT(modelled(kAllGather, 8, 512 * kMiB), near(1389));
  CHECK_THAT(modelled(kAllToAll, 8, 64), near(11));
  CHECK_THAT(modelled(kAllToAll, 8, 32 * kMiB), near(125));
  CHECK_THAT(modelled(kAllReduce, 80, 32 * kMiB), near(799));
  CHECK_THAT(modelled(kAllGather, 80, 32 * kMiB), near(682));
  CHECK_THAT(modelled(kAllToAll, 80, 32 * kMiB), near(970));
}

TEST_CASE("the network model gives published peak bandwidths within 20%") {
  constexpr int64_t kLarge = 8192 * kMiB;
  CHECK_THAT(bus_gigabytes_per_second(kAllReduce, 4, 256 * kMiB), near(340));
  CHECK_THAT(bus_gigabytes_per_second(kAllReduce, 8, kLarge), near(370));
  CHECK_THAT(bus_gigabytes_per_second(kAllToAll, 8, kLarge), near(348));
  CHECK_THAT(bus_gigabytes_per_second(kAllToAll, 16, kLarge), near(92));
  CHECK_THAT(bus_gigabytes_per_second(kAllReduce, 80, kLarge), near(345));
  CHECK_THAT(bus_gigabytes_per_second(kAllGather, 80, kLarge), near(324));
  CHECK_THAT(bus_gigabytes_per_second(kAllToAll, 80, kLarge), near(50));
}

TEST_CASE("a ring is priced by the hosts of its own members") {
  const Network network{DeviceKind::kCuda, 64};
  const auto among = [&](std::vector<int> members) {
    return network.microseconds(
        {.kind = kAllReduce, .count = kMiB, .ring = {.members = std::move(members)}});
  };
  CHECK(among({8, 9, 10, 11}) == modelled(kAllReduce, 4, 4 * kMiB));
  CHECK(among({0, 8, 16, 24}) > 2 * among({8, 9, 10, 11}));
}

}  // namespace
}  // namespace lockstep
