// What GPU ranks learn of each other before they connect, and how they set NCCL up. Nothing here
// needs CUDA.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "comm/connection.h"

namespace lockstep {

struct GpuPeer {
  // NCCL tells hosts apart by these two, and a host's GPUs by the third, which MIG slices share.
  std::string host_name;
  std::string boot_id;
  std::string bus_id;
  int visible_gpus = 0;
  std::string nccl_version;

  bool shares_host_with(const GpuPeer& other) const {
    return host_name == other.host_name && boot_id == other.boot_id;
  }
};

// Every rank's description. All ranks call it. Throws InputError if they differ in NCCL version.
std::vector<GpuPeer> meet_gpu_peers(const GpuPeer& self, const CommunicatorOptions& options,
                                    IdExchange& exchange, Deadline deadline);

bool share_a_gpu(std::span<const GpuPeer> peers);
// For ways of starting ranks that make NCCL slow, or fail. Each names the cure.
std::vector<std::string> layout_warnings(std::span<const GpuPeer> peers);

using NcclSettings = std::map<std::string, std::string>;

// What the user and the operator have set: in the environment, and then in NCCL's two files. Tests
// give another folder in place of "/".
NcclSettings given_nccl_settings(const std::string& root = "");
// What Lockstep adds to those, for a rank at that address.
NcclSettings default_nccl_settings(const NcclSettings& given, const std::string& address);
// For given settings that make NCCL slow, or its sums differ between runs.
std::vector<std::string> setting_warnings(const NcclSettings& given);

}  // namespace lockstep
