#include "comm/gpu_peers.h"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>

#include "base/address.h"
#include "base/error.h"

namespace lockstep {
namespace {

void require_one_version(const std::vector<GpuPeer>& peers) {
  const auto other = std::ranges::find_if(
      peers, [&](const GpuPeer& peer) { return peer.nccl_version != peers[0].nccl_version; });
  if (other == peers.end()) return;
  throw InputError(
      "the ranks differ in NCCL version: rank 0 has {}; rank {} has {}; install one version on "
      "every host",
      peers[0].nccl_version, other - peers.begin(), other->nccl_version);
}

std::optional<std::string> interface_with(const std::string& address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && numeric_host(*entry->ifa_addr) == address)
      return entry->ifa_name;
  }
  return std::nullopt;
}

// The first value of each name stands.
void add_setting(const std::string& line, NcclSettings& settings) {
  const size_t sign = line.find('=');
  if (line.starts_with("NCCL_") && sign != std::string::npos)
    settings.try_emplace(line.substr(0, sign), line.substr(sign + 1));
}

}  // namespace

std::vector<GpuPeer> meet_gpu_peers(const GpuPeer& self, const CommunicatorOptions& options,
                                    IdExchange& exchange, Deadline deadline) {
  const std::string prefix = "nccl/rank_";
  exchange.publish(prefix + std::to_string(options.rank),
                   fmt::format("{}\n{}\n{}\n{}\n{}", self.nccl_version, self.host_name,
                               self.boot_id, self.bus_id, self.visible_gpus),
                   deadline);
  std::vector<GpuPeer> peers;
  for (const std::string& card : exchange.fetch_all(prefix, options.size, deadline)) {
    GpuPeer& peer = peers.emplace_back();
    std::istringstream lines(card);
    for (std::string* text : {&peer.nccl_version, &peer.host_name, &peer.boot_id, &peer.bus_id})
      std::getline(lines, *text);
    lines >> peer.visible_gpus;
  }
  require_one_version(peers);
  return peers;
}

bool share_a_gpu(std::span<const GpuPeer> peers) {
  std::set<std::array<std::string, 3>> gpus;
  for (const GpuPeer& peer : peers) gpus.insert({peer.host_name, peer.boot_id, peer.bus_id});
  return gpus.size() < peers.size();
}

std::vector<std::string> layout_warnings(std::span<const GpuPeer> peers) {
  std::map<std::string, const GpuPeer*> first_on_machine;
  bool has_pods = false;
  bool hides_peers = false;
  for (const GpuPeer& peer : peers) {
    const GpuPeer& first = *first_on_machine.try_emplace(peer.boot_id, &peer).first->second;
    if (first.bus_id == peer.bus_id) continue;
    has_pods |= !first.shares_host_with(peer);
    hides_peers |= first.shares_host_with(peer) && peer.visible_gpus == 1;
  }
  std::vector<std::string> warnings;
  if (share_a_gpu(peers)) {
    warnings.emplace_back(
        "ranks share a GPU and take turns on it, which is slow; use one rank for each GPU");
  }
  if (hides_peers) {
    warnings.emplace_back(
        "each rank sees only its own GPU, so NCCL may fail or miss NVLink; give srun "
        "--gpus-per-node and not --gpus-per-task, and leave CUDA_VISIBLE_DEVICES alone");
  }
  if (has_pods) {
    warnings.emplace_back(
        "ranks of one machine have different host names, so NCCL uses the network between them "
        "and not NVLink; run one container or pod for all of a machine's GPUs");
  }
  return warnings;
}

NcclSettings given_nccl_settings(const std::string& root) {
  NcclSettings settings;
  for (char** variable = environ; *variable != nullptr; ++variable)
    add_setting(*variable, settings);
  std::string own = settings.contains("NCCL_CONF_FILE") ? settings.at("NCCL_CONF_FILE") : "";
  if (const passwd* user = own.empty() ? getpwuid(getuid()) : nullptr)
    own = std::string(user->pw_dir) + "/.nccl.conf";
  for (const std::string& path : {own, std::string("/etc/nccl.conf")}) {
    std::ifstream file(root + path);
    for (std::string line; std::getline(file, line);) add_setting(line, settings);
  }
  return settings;
}

NcclSettings default_nccl_settings(const NcclSettings& given, const std::string& address) {
  NcclSettings settings{
      // NCCL's other algorithms sum in an order that follows from the sizes and the hardware.
      {"NCCL_NVLS_ENABLE", "0"},
      // It would know a captured buffer by its address, even after a new plan has freed it.
      {"NCCL_GRAPH_REGISTER", "0"},
      // Rings that run side by side cannot then wait for each other.
      {"NCCL_LAUNCH_ORDER_IMPLICIT", "1"},
      // Connect under the start-up deadline, and not in the first step that needs a link.
      {"NCCL_RUNTIME_CONNECT", "0"},
      // Opens no diagnostics port.
      {"NCCL_RAS_ENABLE", "0"}};
  if (const auto name = interface_with(address)) settings["NCCL_SOCKET_IFNAME"] = '=' + *name;
  std::erase_if(settings, [&](const auto& setting) { return given.contains(setting.first); });
  return settings;
}

std::vector<std::string> setting_warnings(const NcclSettings& given) {
  struct Harm {
    const char* name;
    // Null if every value harms.
    const char* harmless;
    const char* effect;
  };
  constexpr std::array kHarms{
      Harm{"NCCL_ALGO", nullptr, "keeps NCCL from choosing the fastest algorithm for each size"},
      Harm{"NCCL_PROTO", nullptr, "keeps NCCL from choosing the fastest protocol for each size"},
      Harm{"NCCL_P2P_DISABLE", "0", "turns NVLink off"},
      Harm{"NCCL_SHM_DISABLE", "0", "turns shared memory off"},
      Harm{"NCCL_IB_DISABLE", "0", "turns InfiniBand and RoCE off"},
      Harm{"NCCL_NVLS_ENABLE", "0", "lets sums differ between runs"},
      Harm{"NCCL_GRAPH_REGISTER", "0", "can hang a job that compiles its step again"},
      Harm{"NCCL_LAUNCH_ORDER_IMPLICIT", "1", "can hang a job that has several rings"}};
  std::vector<std::string> warnings;
  for (const auto& [name, harmless, effect] : kHarms) {
    const auto found = given.find(name);
    if (found == given.end() || (harmless != nullptr && found->second == harmless)) continue;
    warnings.push_back(format_message(
        "{}={} {}; unless you need it, take it out of the environment and of nccl.conf", name,
        found->second, effect));
  }
  return warnings;
}

}  // namespace lockstep
