#include "server/peer_addresses.h"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>

namespace lockstep {
namespace {

// Containers and network namespaces may share a name, but not their links.
std::vector<std::string> host_of(const control::WorkerReport& worker) {
  std::vector<std::string> host(worker.links().begin(), worker.links().end());
  host.push_back(worker.host());
  return host;
}

// Not so for a worker beside the coordinator, or beside a tunnel to it.
bool came_over_a_link(const control::WorkerReport& worker) {
  return worker.address() != worker.coordinator_address() && !worker.address().starts_with("127.");
}

// The leading bits that two IPv4 addresses have in common.
int likeness(const std::string& a, const std::string& b) {
  in_addr first{};
  in_addr second{};
  if (inet_pton(AF_INET, a.c_str(), &first) != 1 || inet_pton(AF_INET, b.c_str(), &second) != 1)
    return 0;
  return std::countl_zero(ntohl(first.s_addr ^ second.s_addr));
}

struct Host {
  const control::WorkerReport* first = nullptr;
  std::string address;
};

// `model` is an address on the network that the ranks are to use, or empty. `holders` counts the
// hosts that have each address: one that several have, such as Docker's bridge, leads nowhere.
std::string closest_link(const control::WorkerReport& worker, const std::string& model,
                         const std::map<std::string, int>& holders) {
  if (worker.links().empty()) return model.empty() ? "127.0.0.1" : model;
  return *std::ranges::max_element(worker.links(), {}, [&](const std::string& link) {
    return holders.at(link) > 1 ? -1 : likeness(link, model);
  });
}

// The link of one host that is most like a link of another.
std::string likeliest_link(const control::WorkerReport& one, const control::WorkerReport& other,
                           const std::map<std::string, int>& holders) {
  std::string best;
  int most = -1;
  for (const std::string& link : one.links()) {
    const int alike = likeness(link, closest_link(other, link, holders));
    if (holders.at(link) == 1 && alike > most) {
      best = link;
      most = alike;
    }
  }
  return best;
}

}  // namespace

std::vector<std::string> peer_addresses(const Workers& members) {
  std::map<std::vector<std::string>, Host> hosts;
  std::map<std::string, int> holders;
  const control::WorkerReport* remote = nullptr;
  for (const control::WorkerReport* worker : members) {
    Host& host = hosts[host_of(*worker)];
    if (host.first == nullptr) {
      host.first = worker;
      for (const std::string& link : std::set(worker->links().begin(), worker->links().end()))
        ++holders[link];
    }
    if (!host.address.empty() || !came_over_a_link(*worker)) continue;
    host.address = worker->address();
    if (remote == nullptr) remote = worker;
  }
  if (hosts.size() == 1) return std::vector<std::string>(members.size(), "127.0.0.1");

  // Unless a forwarder is between them, the remote worker came in by this link of the coordinator.
  std::string model = remote ? remote->coordinator_address() : "";
  if (remote && !holders.empty() && !holders.contains(model)) model = remote->address();
  if (!remote)
    model = likeliest_link(*hosts.begin()->second.first, *hosts.rbegin()->second.first, holders);
  std::vector<std::string> addresses;
  for (const control::WorkerReport* worker : members) {
    Host& host = hosts.at(host_of(*worker));
    if (host.address.empty()) host.address = closest_link(*host.first, model, holders);
    addresses.push_back(host.address);
  }
  return addresses;
}

}  // namespace lockstep
