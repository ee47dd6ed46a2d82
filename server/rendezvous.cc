#include "server/rendezvous.h"

#include "core/error.h"

namespace lockstep {

void Rendezvous::open(int64_t job_id, int64_t generation) {
  const std::lock_guard lock(mutex_);
  job_id_ = job_id;
  generation_ = generation;
  ids_.clear();
  changed_.notify_all();
}

std::string Rendezvous::relay(const control::RelayRequest& request, Deadline deadline) {
  const std::pair key(request.ring(), request.key());
  const auto is_current = [&] {
    return job_id_ != 0 && request.job_id() == job_id_ && request.generation() == generation_;
  };
  std::unique_lock lock(mutex_);
  if (request.has_id() && is_current()) {
    if (ids_.try_emplace(key, request.id()).first->second != request.id()) {
      throw RunError("ring {} already has another id under '{}'", key.first, key.second);
    }
    changed_.notify_all();
    return "";
  }
  if (!changed_.wait_until(lock, deadline, [&] { return !is_current() || ids_.contains(key); })) {
    throw RunError("no rank published the id '{}' of ring {} in time", key.second, key.first);
  }
  if (!is_current()) {
    throw RunError("generation {} of job {} is not the one that the coordinator is forming",
                   request.generation(), request.job_id());
  }
  return ids_.at(key);
}

}  // namespace lockstep
