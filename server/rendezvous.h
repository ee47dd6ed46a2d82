// Relays communicator ids between the ranks of the current generation. They are opaque bytes, so
// one call serves every back end. Thread-safe.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "base/deadline.h"
#include "proto/control.pb.h"
#include "rpc/limits.h"

namespace lockstep {

class Rendezvous {
 public:
  explicit Rendezvous(size_t max_bytes = kMaxRelayedBytes) : max_bytes_(max_bytes) {}

  // Forgets all ids, and turns away those who wait for one. (0, 0) admits nobody.
  void open(int64_t job_id, int64_t generation);

  // Throws RunError for another generation, for a second id under one key, and at the deadline;
  // and InputError past a limit.
  control::RelayReply relay(const control::RelayRequest& request, Deadline deadline);

 private:
  size_t max_bytes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t job_id_ = 0;
  int64_t generation_ = 0;
  std::map<std::pair<int, std::string>, std::string> ids_;
  size_t bytes_ = 0;
};

}  // namespace lockstep
