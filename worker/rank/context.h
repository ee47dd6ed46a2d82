// What a rank is given by the process that runs it, and what it reports back.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "base/output_folder.h"
#include "comm/host_group.h"
#include "job/rules.h"
#include "store/report.h"

namespace lockstep {

class OutputStore;

struct InputState {
  std::string file;
  double seconds_waiting = 0;
};

// What a training rank shares with the thread that speaks to its supervisor.
class Supervision {
 public:
  // Makes a feed's state visible for as long as it lives, which must not be longer than the feed.
  class InputWatch {
   public:
    InputWatch(Supervision& supervision, std::function<InputState()> probe) : owner_(supervision) {
      owner_.set_probe(std::move(probe));
    }
    InputWatch(const InputWatch&) = delete;
    InputWatch& operator=(const InputWatch&) = delete;
    ~InputWatch() { owner_.set_probe(nullptr); }

   private:
    Supervision& owner_;
  };

  InputState input() const {
    const std::lock_guard lock(mutex_);
    return probe_ ? probe_() : InputState{};
  }

  // To the rank, which turns them into votes.
  std::atomic<bool> stop_requested = false;
  std::atomic<int64_t> checkpoints_requested = 0;

  // From the rank: the step that it starts from, once that is known.
  std::atomic<int64_t> first_step = -1;
  // The newest checkpoint on the disk, and the latest request that it answers.
  std::atomic<int64_t> checkpoint_step = 0;
  std::atomic<int64_t> checkpoints_served = 0;
  std::atomic<double> checkpoint_pause_seconds = 0;
  std::atomic<int64_t> snapshot_step = 0;
  // Rises during long work that is not a step, so that it is not taken for a stall.
  std::atomic<int64_t> chores_done = 0;
  // Rises whenever rank 0 has written partitions.jsonl.
  std::atomic<int64_t> ledgers_written = 0;

 private:
  void set_probe(std::function<InputState()> probe) {
    const std::lock_guard lock(mutex_);
    probe_ = std::move(probe);
  }

  mutable std::mutex mutex_;
  std::function<InputState()> probe_;
};

enum class Phase : uint8_t { kCompiling, kTraining, kEvaluating, kSaving, kWaiting };

// Metrics for metrics.jsonl.
struct MetricsRecord {
  // "train" or "eval".
  std::string kind;
  MetricValues values;
  // The final evaluation has neither. Epochs count from 1 here.
  std::optional<int> epoch;
  std::optional<std::string> partition;
};

struct Progress {
  Phase phase = Phase::kCompiling;
  int epoch = 0;
  int64_t step = 0;
  // Trained so far by all ranks.
  int64_t rows = 0;
  // The latest step's.
  double loss = 0;
  // How much of this rank's training input, over all epochs, is done: 0 to 1.
  double fraction = 0;
  std::optional<MetricsRecord> record;
};

struct RankContext {
  HostGroup group;
  Supervision& supervision;
  OutputFolder output;
  // Called on the training thread after every step, so it must be quick.
  std::function<void(const Progress&)> on_progress;
  // Called in the handler of a fault that ends a step loop, while its streams still run. Stopping
  // them cuts the links to the other ranks, who would report that before the cause was known.
  std::function<void()> on_fault;
  // Results are written here and then renamed into `output`. The coordinator takes it away from a
  // generation that has ended.
  OutputFolder staging;
  // For the report.
  int restarts = 0;
  // If given, throws for a file that turns up during the run and that the daemon may not read.
  std::function<void(const std::string&)> check_path;
  // The job's data.rules, which its models record.
  int rules = kFirstRules;
  // The descriptor of memory that outlives this process, or -1.
  int snapshot_memory = -1;
  // Null unless the job has one.
  OutputStore* store = nullptr;
};

}  // namespace lockstep
