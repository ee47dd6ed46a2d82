// Carries out the scheduler's decisions: stores them, fences the output folder, then tells the
// workers. Thread-safe, and free of gRPC.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>

#include "server/admission.h"
#include "server/job_store.h"
#include "server/rendezvous.h"
#include "server/scheduler.h"

namespace lockstep {

// The way back to one worker.
class OrderSink {
 public:
  virtual ~OrderSink() = default;
  // Must neither block nor call the coordinator.
  virtual void send(control::Orders orders) = 0;
};

class Coordinator {
 public:
  Coordinator(JobStore& store, JobCheck check);

  // `sink` is used until it is detached, or the worker reports through another. Throws if the
  // report is refused.
  void hear(const control::WorkerReport& report, OrderSink& sink);
  void detach(uint64_t worker, const OrderSink& sink);
  void tick();
  // Ends the calls that wait, and takes no more decisions.
  void close();

  control::RelayReply relay(const control::RelayRequest& request, Deadline deadline) {
    return rendezvous_.relay(request, deadline);
  }
  control::JobStatus submit(const control::Submission& submission);
  control::ClusterStatus status(const control::StatusRequest& request);
  control::JobStatus checkpoint(const control::CheckpointRequest& request);
  control::JobStatus stop(const control::StopRequest& request);

 private:
  struct Line {
    OrderSink* sink = nullptr;
    // What the latest orders said. They are sent only when it changes.
    std::optional<std::tuple<uint64_t, bool, int64_t>> sent;
  };

  std::optional<control::JobStatus> earlier_answer(const control::Submission& submission) const;
  void apply_changes();
  void apply_to_folder(const control::JobRecord& job, uint64_t group);
  void store_unsaved();
  void log_change(const control::JobStatus& job);
  void send_orders(uint64_t worker, Line& line);

  JobStore& store_;
  JobCheck check_;
  Rendezvous rendezvous_;
  // Admission is slow, and must not hold up heartbeats.
  std::mutex admission_mutex_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Scheduler scheduler_;
  std::unordered_map<uint64_t, Line> lines_;
  std::map<int64_t, std::unique_ptr<OutputClaim>> folders_;
  std::set<int64_t> unsaved_;
  bool store_failing_ = false;
  // The generation that has a staging folder and a rendezvous.
  uint64_t open_group_ = 0;
  control::JobStatus last_logged_;
  bool closed_ = false;
};

}  // namespace lockstep
