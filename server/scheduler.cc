#include "server/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "rpc/limits.h"
#include "server/peer_addresses.h"
#include "server/straggler.h"

namespace lockstep {
namespace {

using control::JobRecord;
using control::Outcome;

constexpr int kFaultsKept = 20;
// A longer gap between ticks means that the coordinator itself was paused.
constexpr auto kLongestTick = std::chrono::seconds(1);

Outcome lost(const std::string& message) {
  Outcome outcome;
  outcome.set_kind(Outcome::LOST);
  outcome.set_exit_status(static_cast<int>(ExitStatus::kFailed));
  outcome.set_message(message);
  return outcome;
}

std::string stopped_message(const JobRecord& job) {
  const int64_t step = job.status().checkpoint_step();
  return fmt::format("{}; {}", job.cancelled() ? "cancelled" : "stopped on request",
                     step > 0 ? fmt::format("running the job again resumes at step {}", step)
                              : "this run saved no checkpoint");
}

}  // namespace

bool is_fault(const Outcome& outcome) {
  return outcome.kind() != Outcome::NONE && outcome.kind() < Outcome::STOPPED;
}

uint64_t group_of(const JobRecord& job) {
  return (job.group_base() + static_cast<uint64_t>(job.status().generation())) |
         (uint64_t{1} << 63);
}

Scheduler::Scheduler(const std::vector<JobRecord>& jobs, Time now) : last_tick_(now), since_(now) {
  for (const JobRecord& job : jobs) {
    jobs_[job.status().id()] = job;
    if (!is_finished(job.status())) queue_.insert(job.status().id());
  }
  if (const JobRecord* job = current()) {
    for (const uint64_t member : job->members()) membership_.expect(member, now);
    index_members(*job);
  }
}

void Scheduler::require_room() const {
  if (queue_.size() < kMaxQueuedJobs) return;
  throw RunError("the queue is full, with {} jobs; cancel some, or submit again when one has ended",
                 queue_.size());
}

std::vector<int64_t> Scheduler::forget_old_jobs() {
  std::vector<int64_t> forgotten;
  for (auto job = jobs_.begin(); jobs_.size() - queue_.size() > kFinishedJobsKept;) {
    if (queue_.contains(job->first)) {
      ++job;
    } else {
      forgotten.push_back(job->first);
      job = jobs_.erase(job);
    }
  }
  return forgotten;
}

const JobRecord& Scheduler::submit(JobRecord job, Time now) {
  const int64_t id = next_id();
  job.mutable_status()->set_id(id);
  if (!is_finished(job.status())) {
    job.mutable_status()->set_state(control::QUEUED);
    queue_.insert(id);
  }
  const JobRecord& stored = jobs_[id] = std::move(job);
  changes_.insert(id);
  advance(now);
  return stored;
}

void Scheduler::hear(const control::WorkerReport& report, Time now) {
  if (membership_.hear(report, now)) advance(now);
}

void Scheduler::disconnect(uint64_t worker, Time now) {
  membership_.disconnect(worker, now);
  advance(now);
}

void Scheduler::tick(Time now) {
  if (now - last_tick_ > kLongestTick) {
    membership_.forgive_silence(now);
    since_ = now;
  }
  last_tick_ = now;
  for (const Membership::Worker& worker : membership_.expire(now)) {
    if (rank_of_.contains(worker.report.worker())) note_loss(unfinished(0), worker, now);
  }
  advance(now);
}

const JobRecord& Scheduler::request_checkpoint(int64_t id) {
  JobRecord& job = unfinished(id);
  if (job.status().generation() == 0) {
    throw InputError("job {} has not begun, so it has nothing to save", job.status().id());
  }
  job.mutable_status()->set_checkpoints_requested(job.status().checkpoints_requested() + 1);
  changes_.insert(job.status().id());
  return job;
}

const JobRecord& Scheduler::request_stop(int64_t id, bool cancel, Time now) {
  JobRecord& job = unfinished(id);
  job.set_stop_requested(true);
  if (cancel) job.set_cancelled(true);
  changes_.insert(job.status().id());
  if (job.members().empty()) {
    finish(job, control::STOPPED, static_cast<int>(ExitStatus::kStopped), stopped_message(job));
  } else if (cancel) {
    begin_ending(job, now);
  }
  advance(now);
  return job;
}

void Scheduler::note_finished(int64_t id, const control::JobStatus& found, Time now) {
  JobRecord& job = unfinished(id);
  job.mutable_status()->set_report(found.report());
  finish(job, control::SUCCEEDED, static_cast<int>(ExitStatus::kDone), found.message());
  advance(now);
}

const JobRecord* Scheduler::current() const {
  return queue_.empty() ? nullptr : &jobs_.at(*queue_.begin());
}

const JobRecord* Scheduler::find(int64_t id) const {
  if (id == 0) return queue_.empty() && !jobs_.empty() ? &jobs_.rbegin()->second : current();
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) throw InputError("there is no job {}; `lockstep jobs` lists them", id);
  return &found->second;
}

JobRecord& Scheduler::unfinished(int64_t id) {
  if (id == 0 && queue_.empty()) throw InputError("no job is running");
  const control::JobStatus& status = find(id)->status();
  if (is_finished(status)) {
    throw InputError("job {} has ended already: {}", status.id(), JobState_Name(status.state()));
  }
  return jobs_.at(status.id());
}

void Scheduler::advance(Time now) {
  while (!queue_.empty()) {
    JobRecord& job = unfinished(0);
    if (job.status().state() == control::QUEUED) {
      job.mutable_status()->set_state(control::STARTING);
      changes_.insert(job.status().id());
      since_ = now;
    }
    if (!job.members().empty()) supervise(job, now);
    if (job.members().empty() && !is_finished(job.status())) try_to_start(job, now);
    if (!is_finished(job.status())) return;
  }
}

Workers Scheduler::free_workers() const {
  Workers free = membership_.connected();
  std::erase_if(free, [&](const control::WorkerReport* worker) {
    return worker->leaving() || worker->trainer_pid() != 0 || rank_of_.contains(worker->worker());
  });
  return free;
}

void Scheduler::try_to_start(JobRecord& job, Time now) {
  const RankRange range = rank_range(job);
  const Workers free = free_workers();
  const Workers chosen = choose_workers(job, free);
  const bool first = job.status().generation() == 0;
  const bool gathered =
      now - membership_.last_join() >= kGatherTime && (first || now - since_ >= kGatherTime);
  if (std::ssize(chosen) >= (gathered ? range.least : range.wanted)) {
    start_generation(job, chosen, now);
  } else if (first && gathered && std::ssize(free) >= range.least) {
    finish(job, control::FAILED, static_cast<int>(ExitStatus::kBadInput),
           fmt::format("the job needs {} workers with one version of Lockstep and one kind of "
                       "device, but these differ:{}",
                       range.least, list_workers(free)));
  } else if (!first && seconds(now - since_) >= job.wait_seconds()) {
    finish(job, control::FAILED, static_cast<int>(ExitStatus::kFailed),
           fmt::format("the job had only {} of the {} workers that it needs for {:g} s "
                       "(recovery.wait_seconds); start more, or lower recovery.min_ranks{}",
                       chosen.size(), range.least, job.wait_seconds(), list_workers(free)));
  } else {
    job.mutable_status()->set_message(
        std::ssize(chosen) >= range.least
            ? "gathering workers"
            : fmt::format("waiting for workers: it has {} of {}", chosen.size(), range.least));
  }
}

void Scheduler::start_generation(JobRecord& job, const Workers& members, Time now) {
  if (job.status().generation() == 0) {
    job.set_first_ranks(static_cast<int>(members.size()));
    job.set_device_kind(device_kind(*members.front()));
  }
  job.mutable_status()->set_generation(job.status().generation() + 1);
  job.mutable_status()->clear_message();
  const std::vector<std::string> addresses = peer_addresses(members);
  job.mutable_addresses()->Assign(addresses.begin(), addresses.end());
  for (const control::WorkerReport* member : members) job.add_members(member->worker());
  index_members(job);
  activity_ = 0;
  since_ = now;
  changes_.insert(job.status().id());
}

void Scheduler::index_members(const JobRecord& job) {
  rank_of_.clear();
  for (int rank = 0; rank < job.members_size(); ++rank) rank_of_[job.members(rank)] = rank;
}

void Scheduler::supervise(JobRecord& job, Time now) {
  follow_progress(job, now);
  bool all_finished = true;
  for (int rank = 0; rank < job.members_size(); ++rank) {
    const Membership::Worker* worker = membership_.find(job.members(rank));
    const bool finished = worker != nullptr && worker->report.group() == group_of(job) &&
                          worker->report.outcome().kind() != Outcome::NONE;
    if (finished) note(job, rank, worker->report.outcome(), now);
    all_finished = all_finished && finished;
  }
  if (all_finished) begin_ending(job, now);
  if (!job.ending()) watch_for_stall(job, now);
  if (!job.ending()) {
    consider_growing(job, now);
    return;
  }

  bool all_ended = true;
  for (const uint64_t member : job.members()) {
    const Membership::Worker* worker = membership_.find(member);
    if (worker == nullptr) continue;
    if (worker->link == Membership::Link::kClosed) {
      note_loss(job, *worker, now);
    } else if (worker->link == Membership::Link::kExpected || worker->report.trainer_pid() != 0) {
      all_ended = false;
    }
  }
  if (all_ended || now - since_ >= kEndingLimit) conclude_generation(job, now);
}

void Scheduler::follow_progress(JobRecord& job, Time now) {
  control::JobStatus& status = *job.mutable_status();
  uint64_t activity = 0;
  bool all_started = true;
  for (int rank = 0; rank < job.members_size(); ++rank) {
    const Membership::Worker* worker = membership_.find(job.members(rank));
    if (worker == nullptr || worker->report.group() != group_of(job)) {
      all_started = false;
      continue;
    }
    const control::RankProgress& progress = worker->report.progress();
    activity += static_cast<uint64_t>(progress.activity());
    all_started = all_started && progress.started();
    if (rank != 0 || !progress.started()) continue;
    status.set_step(progress.step());
    if (progress.has_partitions()) *status.mutable_partitions() = progress.partitions();
    if (progress.checkpoint_step() > status.checkpoint_step()) job.set_restarts_in_a_row(0);
    if (progress.checkpoint_step() != status.checkpoint_step() ||
        progress.checkpoints_served() > status.checkpoints_served()) {
      status.set_checkpoint_step(progress.checkpoint_step());
      status.set_checkpoints_served(
          std::max(status.checkpoints_served(), progress.checkpoints_served()));
      changes_.insert(status.id());
    }
  }
  if (job.ending()) return;
  if (std::exchange(activity_, activity) != activity) since_ = now;
  if (all_started && status.state() != control::RUNNING) {
    status.set_state(control::RUNNING);
    changes_.insert(status.id());
  }
}

void Scheduler::watch_for_stall(JobRecord& job, Time now) {
  if (seconds(now - since_) < job.stall_seconds()) return;
  control::ClusterStatus status;
  add_ranks(job, now, status);
  std::string message =
      fmt::format("stalled: no progress for {:g} s (recovery.stall_seconds)", job.stall_seconds());
  if (const auto straggler = find_straggler(status)) {
    message += fmt::format("; rank {} {}", straggler->rank(), straggler->reason());
  }
  note(job, -1, lost(message), now);
}

void Scheduler::consider_growing(JobRecord& job, Time now) {
  if (job.growing() || job.status().state() != control::RUNNING ||
      job.members_size() >= rank_range(job).wanted || now - membership_.last_join() < kGatherTime) {
    return;
  }
  const Membership::Worker* first = membership_.find(job.members(0));
  if (first == nullptr) return;
  if (std::ranges::any_of(free_workers(), [&](const control::WorkerReport* worker) {
        return can_train_together(*worker, first->report);
      })) {
    job.set_growing(true);
    changes_.insert(job.status().id());
  }
}

void Scheduler::note(JobRecord& job, int rank, const Outcome& outcome, Time now) {
  const bool fault = is_fault(outcome);
  if (fault) begin_ending(job, now);
  // Rank 0 commits the checkpoint or the model, so only its word counts for those.
  if ((!fault && rank != 0) || outcome.kind() <= job.outcome().kind()) return;
  *job.mutable_outcome() = outcome;
  if (fault && rank >= 0 && (job.members_size() > 1 || outcome.kind() == Outcome::LOST)) {
    job.mutable_outcome()->set_message(fmt::format("rank {}: {}", rank, outcome.message()));
  }
  changes_.insert(job.status().id());
}

void Scheduler::note_loss(JobRecord& job, const Membership::Worker& worker, Time now) {
  const control::WorkerReport& report = worker.report;
  std::string message = "its worker did not attach to the restarted coordinator";
  if (worker.link != Membership::Link::kExpected) {
    message = fmt::format(
        "its worker (pid {} on {}) {}", report.pid(), report.host(),
        worker.link == Membership::Link::kClosed
            ? "died or lost its connection"
            : fmt::format("is frozen or cut off: no heartbeat for {} s", kSilenceLimit.count()));
  }
  note(job, rank_of_.at(report.worker()), lost(message), now);
}

void Scheduler::begin_ending(JobRecord& job, Time now) {
  if (job.ending()) return;
  job.set_ending(true);
  since_ = now;
  changes_.insert(job.status().id());
}

void Scheduler::conclude_generation(JobRecord& job, Time now) {
  const Outcome outcome = job.outcome();
  control::JobStatus& status = *job.mutable_status();
  job.clear_members();
  job.clear_addresses();
  job.clear_outcome();
  job.clear_ending();
  job.clear_growing();
  rank_of_.clear();
  since_ = now;
  status.set_state(control::RECOVERING);
  changes_.insert(status.id());

  if (outcome.kind() == Outcome::SUCCEEDED) {
    status.set_report(outcome.report());
    finish(job, control::SUCCEEDED, static_cast<int>(ExitStatus::kDone), outcome.message());
  } else if (outcome.kind() == Outcome::FATAL) {
    finish(job, control::FAILED, outcome.exit_status(), outcome.message());
  } else if (job.stop_requested()) {
    finish(job, control::STOPPED, static_cast<int>(ExitStatus::kStopped),
           (is_fault(outcome) && !job.cancelled() ? outcome.message() + "; " : "") +
               stopped_message(job));
  } else if (outcome.kind() == Outcome::STOPPED) {
    // A worker left or joined in good order, and the next generation loses nothing.
  } else if (job.restarts_in_a_row() >= job.max_restarts()) {
    finish(job, control::FAILED, static_cast<int>(ExitStatus::kFailed),
           fmt::format("{}\ngave up after {} restarts without a new checkpoint "
                       "(recovery.max_restarts)",
                       outcome.message(), job.restarts_in_a_row()));
  } else {
    job.set_restarts_in_a_row(job.restarts_in_a_row() + 1);
    status.set_restarts(status.restarts() + 1);
    status.add_faults(outcome.message());
    if (status.faults_size() > kFaultsKept) status.mutable_faults()->DeleteSubrange(0, 1);
  }
}

void Scheduler::finish(JobRecord& job, control::JobState state, int exit_status,
                       const std::string& message) {
  control::JobStatus& status = *job.mutable_status();
  status.set_state(state);
  status.set_exit_status(exit_status);
  status.set_message(shortened(message, 2 * kMaxMessageBytes));
  job.mutable_submission()->clear_job();
  queue_.erase(status.id());
  changes_.insert(status.id());
}

}  // namespace lockstep
