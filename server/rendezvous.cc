#include "server/rendezvous.h"

#include <algorithm>

#include "base/error.h"
#include "server/request_limits.h"

namespace lockstep {
namespace {

// A smaller id counts as this, so that their number is limited too.
constexpr size_t kLeastIdBytes = 4096;

}  // namespace

void Rendezvous::open(int64_t job_id, int64_t generation) {
  const std::lock_guard lock(mutex_);
  job_id_ = job_id;
  generation_ = generation;
  ids_.clear();
  bytes_ = 0;
  changed_.notify_all();
}

control::RelayReply Rendezvous::relay(const control::RelayRequest& request, Deadline deadline) {
  check_limits(request);
  const std::pair key(request.ring(), request.key());
  const auto is_current = [&] {
    return job_id_ != 0 && request.job_id() == job_id_ && request.generation() == generation_;
  };
  std::unique_lock lock(mutex_);
  if (request.has_id() && is_current()) {
    if (const auto found = ids_.find(key); found != ids_.end()) {
      if (found->second == request.id()) return {};
      throw RunError("ring {} already has another id under '{}'", key.first, key.second);
    }
    const size_t bytes = bytes_ + std::max(request.id().size(), kLeastIdBytes);
    if (bytes > max_bytes_) {
      throw InputError(
          "the ranks' {} communicator ids take over {} bytes; use fewer ranks or rings",
          ids_.size() + 1, max_bytes_);
    }
    ids_.emplace(key, request.id());
    bytes_ = bytes;
    changed_.notify_all();
    return {};
  }
  const auto id_of = [&](const std::string& name) -> const std::string& {
    const std::pair wanted(request.ring(), name);
    if (!changed_.wait_until(lock, deadline,
                             [&] { return !is_current() || ids_.contains(wanted); })) {
      throw RunError("no rank published the id '{}' of ring {} in time", name, request.ring());
    }
    if (!is_current()) {
      throw RunError("generation {} of job {} is not the one that the coordinator is forming",
                     request.generation(), request.job_id());
    }
    return ids_.at(wanted);
  };
  control::RelayReply reply;
  reply.set_id(id_of(request.key()));
  size_t bytes = reply.id().size();
  for (const std::string& name : request.more_keys()) {
    const std::string& id = id_of(name);
    if ((bytes += id.size()) > kMaxIdBytes) break;
    reply.add_more_ids(id);
  }
  return reply;
}

}  // namespace lockstep
