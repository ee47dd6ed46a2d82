// Threads that train on one CPU rank's parameters at once, without locks.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/executor.h"
#include "runtime/state_memory.h"

namespace lockstep {

struct HogwildOptions {
  int threads = 1;
  // States that each thread adds to on its own, and that are summed at every pause.
  std::vector<std::string> totals;

  // Each thread has a step running and one queued.
  int steps_in_flight() const { return 2 * threads; }
};

// Steps go to the threads in turn, and are collected in that order.
class Hogwild {
 public:
  Hogwild(const Plan& plan, Device& device, StateMemory& shared, const HogwildOptions& options,
          const ExecutorOptions& executor);

  const Plan& plan() const { return threads_.front().executor->plan(); }
  int in_flight() const { return static_cast<int>(launched_ - collected_); }

  void launch(std::span<const std::byte> batch, const ListValues& lists = {});
  StepResult collect();
  // With no step in flight: brings the shared state up to date, and lets steps commit again.
  void merge();

 private:
  struct Thread {
    std::unique_ptr<StateMemory> own;
    std::unique_ptr<Executor> executor;
  };

  int64_t& shared_steps() const;

  StateMemory& shared_;
  std::vector<StateSpec> totals_;
  std::vector<Thread> threads_;
  // Since the last merge.
  int64_t launched_ = 0;
  int64_t collected_ = 0;
};

}  // namespace lockstep
