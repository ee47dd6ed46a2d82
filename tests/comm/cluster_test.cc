// What Lockstep makes of a cluster's layout, settings and links.
#include <cstdlib>

#include "comm/folder_exchange.h"
#include "comm/gpu_peers.h"
#include "comm/network_check.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace lockstep {
namespace {

GpuPeer gpu(const std::string& name, const std::string& machine, int number, int visible = 8) {
  return {name, machine, fmt::format("0000:{:02x}:00.0", number), visible, "2.28.9"};
}

TEST_CASE("GPUs are told apart by their host and bus, and bad layouts are named") {
  CHECK(layout_warnings(std::vector{gpu("a", "1", 0), gpu("a", "1", 1), gpu("b", "2", 0)}).empty());
  CHECK(layout_warnings(std::vector{gpu("a", "1", 0, 1), gpu("a", "2", 0, 1)}).empty());
  const auto only_warning = [](const std::vector<GpuPeer>& peers) {
    const std::vector<std::string> warnings = layout_warnings(peers);
    REQUIRE(warnings.size() == 1);
    return warnings[0];
  };
  // As two MIG slices are.
  CHECK_THAT(only_warning({gpu("a", "1", 0, 1), gpu("a", "1", 0, 1)}),
             ContainsSubstring("share a GPU"));
  CHECK_THAT(only_warning({gpu("a", "1", 0, 1), gpu("a", "1", 1, 1)}),
             ContainsSubstring("--gpus-per-node"));
  CHECK_THAT(only_warning({gpu("a", "1", 0, 1), gpu("b", "1", 1, 1)}),
             ContainsSubstring("one container"));
}

TEST_ON_RANKS("GPU ranks learn of each other, and refuse another NCCL", 3) {
  const Deadline deadline = after(std::chrono::minutes(1));
  GpuPeer self = gpu("a host", "1", rank.index, rank.index + 1);
  FolderExchange exchange(rank.folder / "same");
  const std::vector<GpuPeer> peers = meet_gpu_peers(self, {rank.index, 3}, exchange, deadline);
  CHECK(peers.at(2).host_name == "a host");
  CHECK(peers.at(2).bus_id == "0000:02:00.0");
  CHECK(peers.at(2).visible_gpus == 3);
  if (rank.index == 2) self.nccl_version = "2.29.1";
  FolderExchange other(rank.folder / "other");
  CHECK_THROWS_WITH(meet_gpu_peers(self, {rank.index, 3}, other, deadline),
                    ContainsSubstring("rank 0 has 2.28.9; rank 2 has 2.29.1"));
}

TEST_CASE("NCCL chooses its own algorithm, and the operator's settings stand") {
  const NcclSettings usual = default_nccl_settings({}, "127.0.0.1");
  CHECK_FALSE(usual.contains("NCCL_ALGO"));
  CHECK_FALSE(usual.contains("NCCL_PROTO"));
  CHECK(usual.at("NCCL_SOCKET_IFNAME") == "=lo");
  CHECK(setting_warnings(usual).empty());

  const test::TempDir root;
  root.write("etc/nccl.conf", "#NCCL_PROTO=LL\nNCCL_SOCKET_IFNAME=ib\nNCCL_ALGO=Ring\n");
  root.write("own.conf", "NCCL_ALGO=Tree");
  setenv("NCCL_CONF_FILE", "/own.conf", 1);
  const NcclSettings given = given_nccl_settings(root.path());
  unsetenv("NCCL_CONF_FILE");
  CHECK_FALSE(given.contains("NCCL_PROTO"));
  CHECK_FALSE(default_nccl_settings(given, "127.0.0.1").contains("NCCL_SOCKET_IFNAME"));
  CHECK_THAT(setting_warnings(given).at(0), ContainsSubstring("NCCL_ALGO=Tree"));
}

TEST_CASE("a link that is much slower than its like is named") {
  const std::vector<std::string> names{"a", "a", "b", "b", "c", "c"};
  const auto link = [](int first, int second, double microseconds) {
    return LinkTiming{{microseconds, 1000}, first, second, first / 2 == second / 2, 32'000'000};
  };
  std::vector links{link(0, 1, 100),  link(2, 3, 110), link(0, 2, 1000),
                    link(1, 3, 1100), link(2, 4, 900), link(3, 5, 1000)};
  CHECK(slow_links(links, names, DeviceKind::kCuda).empty());
  links[4].microseconds = 4000;
  const std::vector<std::string> one = slow_links(links, names, DeviceKind::kCuda);
  REQUIRE(one.size() == 1);
  CHECK_THAT(one[0], ContainsSubstring("rank 2 on b and rank 4 on c carries 8 GB/s"));
  for (LinkTiming& each : links) each.microseconds = each.is_within_host ? 100 : 8000;
  CHECK_THAT(slow_links(links, names, DeviceKind::kCuda).at(0),
             ContainsSubstring("between hosts carry 4"));
}

// Spoils one word of each all-to-all's result.
class Spoiling final : public Communicator {
 public:
  explicit Spoiling(Communicator& real) : real_(real) {}

  int rank() const override { return real_.rank(); }
  int size() const override { return real_.size(); }
  void all_reduce(const void* from, void* to, int64_t count, DType dtype, Reduction reduction,
                  Stream& stream) override {
    real_.all_reduce(from, to, count, dtype, reduction, stream);
  }
  void reduce(const void*, void*, int64_t, DType, Reduction, int, Stream&) override {}
  void broadcast(const void*, void*, int64_t, int, Stream&) override {}
  void all_gather(const void* from, void* to, int64_t bytes, Stream& stream) override {
    real_.all_gather(from, to, bytes, stream);
  }
  void reduce_scatter(const void* from, void* to, int64_t count, DType dtype, Reduction reduction,
                      Stream& stream) override {
    real_.reduce_scatter(from, to, count, dtype, reduction, stream);
  }
  void all_to_all(const void* from, void* to, int64_t bytes, Stream& stream) override {
    real_.all_to_all(from, to, bytes, stream);
    stream.fill(static_cast<std::byte*>(to) + 20, 0, 4);
  }
  void check() override { real_.check(); }

 private:
  Communicator& real_;
};

TEST_ON_RANKS("the network's check finds one wrong value", 2) {
  Spoiling spoiling(rank.communicator);
  CHECK_THROWS_WITH(time_collectives(HostGroup(rank.device, &spoiling)),
                    ContainsSubstring("alltoall") && ContainsSubstring("the value 0 at element 5"));
}

}  // namespace
}  // namespace lockstep
