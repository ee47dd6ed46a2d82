// The trainer's thread that speaks to its supervisor. If the supervisor dies, it ends the trainer
// and all that the trainer started.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "base/signals.h"
#include "proto/control.pb.h"
#include "rpc/channel.h"
#include "worker/rank/context.h"
#include "worker/supervisor/metrics_log.h"
#include "worker/supervisor/rank_files.h"

namespace lockstep {

class Heartbeat {
 public:
  // Waits for the supervisor's first orders.
  explicit Heartbeat(Supervision& supervision);
  ~Heartbeat();

  const control::TrainerOrders& orders() const { return first_orders_; }
  void enter(const std::string& phase);
  void observe(const Progress& progress);
  // Reports the outcome, and returns once the supervisor has heard from all ranks. So no peer sees
  // this rank's connections close before the coordinator knows why.
  void finish(const control::Outcome& outcome);

 private:
  void keep_beating();
  void take_orders();
  control::TrainerReport make_report();
  void measure(bool active);

  Supervision& supervision_;
  Signals signals_;
  Channel channel_;
  control::TrainerOrders first_orders_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string phase_ = "starting";
  std::optional<Progress> progress_;
  bool stepped_ = false;
  int64_t activity_ = 0;
  MetricsSampler sampler_;
  control::Outcome outcome_;
  // Until when the outcome waits for the files.
  Deadline last_files_;
  bool released_ = false;
  bool closing_ = false;

  // For the thread alone.
  struct Sample {
    Clock::time_point time = Clock::now();
    int64_t rows = 0;
    double seconds_waiting = 0;
  };
  Sample window_start_;
  // When the rank last got something done.
  Sample last_active_;
  control::RankProgress reported_;

  std::optional<RankFiles> files_;
  std::thread thread_;
};

}  // namespace lockstep
