#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "comm/communicator.h"
#include "core/plan.h"
#include "devices/device.h"

namespace lockstep {

class Dispatcher;
class StateMemory;
class StepTimer;

struct ExecutorOptions {
  // Replays each step as one launch.
  bool capture = true;
  // The host, not the stream, waits between compute and communication. Nothing is captured.
  bool host_waits = false;
  // Pauses streams for random times, to expose a missing wait.
  std::optional<uint64_t> delay_seed;
  // Fills the arena with NaN before each step, to expose a read of what the step did not write.
  bool poison = false;
  std::chrono::milliseconds step_timeout = std::chrono::minutes(30);
  // Times each instruction. Nothing is captured, here and in the next.
  bool profile = false;
  // The host waits after each instruction, so that a failure names it.
  bool op_by_op = false;
  // A copy to or from the host of at least this size is split over this many streams.
  int64_t split_copy_bytes = 64 << 20;
  int copy_streams = 8;
};

struct StepResult {
  // As Plan::outputs lays them out.
  const std::byte* outputs;
  // Null unless profiling.
  const StepTimer* timer;
  // Which of Hogwild's threads ran it.
  int thread = 0;
};

// What a plan's lists take besides the packed batch. Both are copied at once.
struct ListValues {
  std::span<const uint32_t> drawn;
  // As Batch::lane_rows.
  std::span<const int64_t> lane_rows;
};

// Runs one Plan: owns its arena, and moves each step's batch in and its outputs out.
//
// Each step is uploaded, launched and collected, and each of the three happens in step order. Steps
// take turns in slots, so one can be uploaded while two are in flight. If the plan looks ahead, a
// step is launched only when the one after it has been uploaded too.
class Executor {
 public:
  static int slots_for(const Plan& plan) { return plan.looks_ahead() ? 4 : 3; }

  // `state` holds the plan's states. The communicator may be null if there are no collectives.
  // A state that `own` has too is taken from there.
  Executor(Plan plan, Device& device, Communicator* communicator, const StateMemory& state,
           const ExecutorOptions& options, const StateMemory* own = nullptr);
  ~Executor();
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  const Plan& plan() const { return plan_; }
  int in_flight() const { return static_cast<int>(launched_ - collected_); }
  // Those in flight, and those that wait for their launch.
  int uploaded() const { return static_cast<int>(uploaded_ - collected_); }
  bool can_launch() const { return uploaded_ - launched_ > (plan_.looks_ahead() ? 1 : 0); }

  // The bytes are pinned, and stay valid until the step is collected or the upload is withdrawn.
  void upload(std::span<const std::byte> batch, const ListValues& lists = {});
  // Forgets the uploads that will not be launched.
  void withdraw_uploads();
  // If `step` is given, the step counter is first set to it.
  void launch(std::optional<int64_t> step = std::nullopt);
  // Waits for the oldest step. Its result lasts until the launch after the next.
  StepResult collect();
  // Lets steps commit again.
  void clear_latch();

 private:
  struct Slot {
    Buffer batch;
    Buffer outputs;
    Buffer host_outputs;
    // The micro-batches' headers, pinned.
    Buffer headers;
    // The plan's lists, pinned.
    Buffer lists;
    int64_t step = 0;
    std::unique_ptr<Event> uploaded;
    std::unique_ptr<Event> computed;
    std::unique_ptr<Event> fetched;
  };

  void allocate(Slot& slot);
  size_t slot_number(int64_t step) const { return step % slots_.size(); }
  std::byte* address(const Range& range, int64_t step) const;

  Plan plan_;
  Device& device_;
  // For the latch and the step counter.
  const StateMemory& control_;
  int64_t uploaded_ = 0;
  int64_t launched_ = 0;
  int64_t collected_ = 0;
  // The last step has done its share of the next one's work.
  bool is_prepared_ = false;

  Buffer arena_;
  std::vector<std::byte*> states_;
  std::vector<Slot> slots_;
  // Streams go first, while all that their work refers to still exists.
  std::unique_ptr<Dispatcher> dispatcher_;
  std::unique_ptr<Stream> upload_;
  std::unique_ptr<Stream> fetch_;
};

}  // namespace lockstep
