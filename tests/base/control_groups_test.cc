#include "base/control_groups.h"

#include <numeric>

#include "base/cores.h"
#include "tests/support/files.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

TEST_CASE("memory is limited by the tightest of a process's groups and their parents") {
  const TempDir root;
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  CHECK(group_memory(root.path()).limit == INT64_MAX);
  root.write("sys/fs/cgroup/job/memory.max", "1000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 100\nfile 800\n");
  CHECK(group_memory(root.path()).free == 900);
  root.write("sys/fs/cgroup/memory.max", "2000\n");
  root.write("sys/fs/cgroup/memory.stat", "anon 1500\n");
  CHECK(group_memory(root.path()).limit == 1000);
  CHECK(group_memory(root.path()).free == 500);

  root.write("proc/self/cgroup", "5:cpu:/\n4:memory:/box\n");
  root.write("sys/fs/cgroup/memory/box/memory.limit_in_bytes", "3000\n");
  root.write("sys/fs/cgroup/memory/box/memory.stat", "rss 1\ntotal_rss 200\n");
  CHECK(group_memory(root.path()).free == 2800);
}

TEST_CASE("a rank stays on the cores near its GPU, and shares them with its neighbours") {
  const TempDir root;
  root.write("sys/bus/pci/devices/0000:3b:00.0/local_cpulist", "0-2,7,32-33\n");
  const auto near = [&](const std::string& bus_id, const std::vector<int>& usable) {
    return cores_near(bus_id, usable, root.path());
  };
  CHECK(near("0000:3b:00.0", {1, 2, 3, 7, 8, 33, 34}) == std::vector{1, 2, 7, 33});
  CHECK(near("0000:3b:00.0", {2, 3, 4}) == std::vector{2, 3, 4});
  CHECK(near("0000:5e:00.0", {0, 5}) == std::vector{0, 5});

  Cores own{.host = "a", .numbers = std::vector<int>(96)};
  std::iota(own.numbers.begin(), own.numbers.end(), 0);
  CHECK(share_of_cores(own, std::vector(3, own)) == 24);
}

}  // namespace
}  // namespace lockstep::test
