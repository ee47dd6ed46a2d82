// What ranks need to find each other.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/deadline.h"

namespace lockstep {

// Relays opaque bytes between the ranks of one communicator. Each communicator, and each attempt to
// make it, needs an empty space of keys. A rank publishes at most two, and fetches every rank's.
class IdExchange {
 public:
  virtual ~IdExchange() = default;
  // Both throw RunError when the deadline passes.
  virtual void publish(const std::string& key, const std::string& id, Deadline deadline) = 0;
  // Blocks until some rank has published the key.
  virtual std::string fetch(const std::string& key, Deadline deadline) = 0;
  // The ids under `prefix` and each rank's number.
  virtual std::vector<std::string> fetch_all(const std::string& prefix, int ranks,
                                             Deadline deadline) {
    std::vector<std::string> ids(ranks);
    for (int rank = 0; rank < ranks; ++rank)
      ids[rank] = fetch(prefix + std::to_string(rank), deadline);
    return ids;
  }
};

struct CommunicatorOptions {
  int rank = 0;
  int size = 1;
  // The local address at which the other ranks reach this one.
  std::string address = "127.0.0.1";
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(60);
  // How long Gloo waits for a silent peer. NCCL has no limit; the caller's waits on events do.
  std::chrono::milliseconds peer_timeout = std::chrono::minutes(10);
};

// An exchange whose keys are those of one ring id.
using RingExchanges = std::function<std::unique_ptr<IdExchange>(int ring)>;

}  // namespace lockstep
