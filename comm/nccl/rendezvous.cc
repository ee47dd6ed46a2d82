#include "comm/nccl/rendezvous.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "base/address.h"
#include "base/cores.h"
#include "base/error.h"
#include "base/log.h"
#include "comm/gpu_peers.h"
#include "devices/cuda/driver/status.h"

namespace lockstep::cuda {
namespace {

int loaded_version() {
  int code = 0;
  check_nccl(ncclGetVersion(&code), "give its version");
  return code;
}

std::string version_text(int code) {
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

// NCCL takes these settings only from the environment, where they would hide those of its files.
void configure(const CommunicatorOptions& options, const std::vector<GpuPeer>& peers) {
  const NcclSettings given = given_nccl_settings();
  for (const auto& [name, value] : default_nccl_settings(given, options.address))
    setenv(name.c_str(), value.c_str(), 0);
  // It would give every communicator the same id.
  unsetenv("NCCL_COMM_ID");
  if (given_nccl_settings().contains("NCCL_COMM_ID"))
    throw InputError("remove NCCL_COMM_ID from nccl.conf, since the coordinator hands out the ids");
  if (options.rank == 0) {
    for (const std::string& warning : layout_warnings(peers)) log_warning("{}", warning);
  }
  const GpuPeer& self = peers[options.rank];
  if (share_a_gpu(peers)) {
    // NCCL refuses two ranks on one GPU unless it takes them for different hosts.
    setenv("NCCL_HOSTID", fmt::format("lockstep-{}-{}", self.boot_id, getpid()).c_str(), 1);
    if (!given.contains("NCCL_IB_DISABLE")) setenv("NCCL_IB_DISABLE", "1", 0);
  } else if (std::ranges::count(peers, self.boot_id, &GpuPeer::boot_id) > 1) {
    stay_on(cores_near(self.bus_id, usable_cores().numbers));
  }
}

}  // namespace

void check_nccl_library() {
  const int loaded = loaded_version();
  // Within a major version, a later library serves an earlier header. Patch levels do not matter.
  if (loaded / 10000 != NCCL_MAJOR || loaded / 100 % 100 < NCCL_MINOR) {
    throw InputError("Lockstep was built for NCCL {} but has loaded {}; upgrade NCCL or rebuild",
                     version_text(NCCL_VERSION_CODE), version_text(loaded));
  }
}

void check_nccl(ncclResult_t result, std::string_view action) {
  if (result == ncclSuccess) return;
  const std::string_view detail = ncclGetLastError(nullptr);
  throw RunError("NCCL cannot {}: {}{}{}", action, ncclGetErrorString(result),
                 detail.empty() ? "" : ": ", detail);
}

ncclUniqueId agree_on_id(const std::string& bus_id, const CommunicatorOptions& options,
                         IdExchange& exchange, Deadline deadline) {
  GpuPeer self{host_name(), boot_id(), bus_id, 0, version_text(loaded_version())};
  check(cudaGetDeviceCount(&self.visible_gpus), "count the GPUs");
  configure(options, meet_gpu_peers(self, options, exchange, deadline));

  ncclUniqueId id;
  const std::string key = "nccl/id";
  if (options.rank == 0) {
    check_nccl(ncclGetUniqueId(&id), "create an id");
    exchange.publish(key, {id.internal, sizeof id.internal}, deadline);
    return id;
  }
  const std::string bytes = exchange.fetch(key, deadline);
  expect(bytes.size() == sizeof id.internal, "an NCCL id arrives whole");
  std::memcpy(id.internal, bytes.data(), bytes.size());
  return id;
}

}  // namespace lockstep::cuda
