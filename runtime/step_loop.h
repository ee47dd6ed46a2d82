#pragma once

#include <cstring>
#include <deque>
#include <filesystem>
#include <functional>
#include <memory>

#include "comm/host_group.h"
#include "compiler/passes/probes.h"
#include "compiler/pipeline/compile.h"
#include "data/feed/batch_source.h"
#include "runtime/executor.h"
#include "runtime/hogwild.h"
#include "runtime/profile.h"
#include "runtime/state.h"

namespace lockstep {

// A step that took effect. It is valid during the call that receives it.
struct CommittedStep {
  const Plan& plan;
  // Laid out as Plan::outputs says. A batched output has `batch.rows` live rows.
  const std::byte* outputs;
  // This rank's.
  const Batch& batch;
  // Summed over all ranks.
  Votes votes;
  // Of the batch of all ranks; 0 unless training.
  float loss;
};

struct StepHooks {
  // Called for each committed step, in order, on every rank.
  std::function<void(const CommittedStep&)> observe;
  // Asked before each upload. It may vote for any pause, and should keep voting
  // until `run` returns for that reason, since a vote in a step that does not commit is lost.
  std::function<void(Votes&)> vote;
};

// Why the step loop returned. It is the same on all ranks, and no step is then in flight.
enum class Pause : uint8_t {
  kEndOfEpoch,
  kStop,
  kCheckpoint,
  kSnapshot,
  kEvaluation,
  kMetrics,
  kTableFull
};

// The weightiest reason that the votes give for a pause after a committed step.
std::optional<Pause> pause_for(const Votes& votes);

// How many ids a step draws, and from how many.
struct Draws {
  int64_t count = 0;
  int64_t items = 0;
};

struct StepLoopOptions {
  Mode mode = Mode::kTrain;
  CompileOptions compile;
  ExecutorOptions executor;
  // Steps that earlier runs took, for messages.
  int64_t first_step = 0;
  // More than one thread needs a CPU, one rank, and a source that lets that many batches be held.
  HogwildOptions hogwild;
  // Where the profile is written at every pause, if `executor.profile`.
  std::filesystem::path profile_folder;
  // Fills `compile.hosts` from the ranks' addresses.
  bool finds_hosts = false;
  // Writes the words of the ids that a step draws, by its number.
  std::function<void(int64_t step, int64_t count, std::vector<uint32_t>& words)> draw;
};

// The only step loop, for training, evaluating and predicting.
//
// The device decides whether each step commits. The host runs two steps ahead: before it launches
// step n, it reads the result of exactly step n - 2, so all ranks stop after equally many launches.
class StepLoop {
 public:
  // Declares the program's states in `state`. Kernels are compiled when the first batch is seen.
  StepLoop(const Program& program, StepLoopOptions options, State& state);

  // All ranks call it. After kEndOfEpoch, finish the source's epoch. After the others, the
  // source's committed rows are exactly those in `state`, and another call goes on from there.
  Pause run(BatchSource& source, const StepHooks& hooks);
  // All ranks call it alike, between runs. Other sizes need a new plan.
  void resize(const Draws& draws);
  // For a vote hook: the steps before its own that have not been observed yet.
  int steps_in_flight() const { return hogwild_ ? hogwild_->in_flight() : executor_->uploaded(); }
  // The cause of Pause::kTableFull.
  const std::string& table_failure() const { return table_failure_; }
  // Null unless profiling.
  const Profile* profile() const { return profile_.get(); }

 private:
  // With room for the batch. All ranks call it.
  void prepare_executor(const Batch& batch);
  // For the batch at that place in `held_`. Valid until the next call.
  ListValues list_values(size_t place);
  const Plan& plan() const { return hogwild_ ? hogwild_->plan() : executor_->plan(); }
  // Writes the votes at the head of the batch, and gives what is to be uploaded.
  std::span<const std::byte> with_votes(const Batch& batch, const StepHooks& hooks);
  Pause run_in_turn(BatchSource& source, const StepHooks& hooks);
  // Reads the oldest step's result and, unless that latched, launches the uploaded one. Gives the
  // reason to pause, if there is one.
  std::optional<Pause> settle_oldest(BatchSource& source, const StepHooks& hooks);
  void drain();
  void upload_next(BatchSource& source, const StepHooks& hooks);
  // After a step that did not commit for a table's sake, and will be run again.
  std::optional<Pause> care_for_tables();
  // Reports the oldest step, which has committed, and lets go of its batch.
  void accept(const StepResult& step, BatchSource& source, const StepHooks& hooks);
  Pause run_hogwild(BatchSource& source, const StepHooks& hooks);
  void settle_hogwild(int steps_left, BatchSource& source, const StepHooks& hooks);

  // Throws if the step's own outputs say that its results are wrong.
  void heed_refusals(const std::byte* outputs) const;
  // For the oldest batch, whose step did not commit.
  [[noreturn]] void report_divergence(float loss);
  // Runs that step again with probes. All ranks call these two, and get the same words.
  std::string diagnose();
  std::string agreed_finding(const Plan& plan, const std::byte* outputs);

  template <typename T>
  static T read(const std::byte* outputs, int64_t offset) {
    T value;
    std::memcpy(&value, outputs + offset, sizeof value);
    return value;
  }

  const Program& program_;
  StepLoopOptions options_;
  HostGroup group_;
  State& state_;
  // Batches that are not yet committed, oldest first. The first in_flight() have been launched.
  std::deque<Batch> held_;
  int64_t steps_ = 0;
  // Of the program's plans, whatever their capacities.
  std::vector<ListLayout> lists_;
  std::vector<uint32_t> drawn_;
  bool tokens_have_grown_ = false;
  struct {
    int64_t votes = 0;
    int64_t committed = 0;
    int64_t loss = -1;
    int64_t skipped = -1;
    int64_t table_trouble = -1;
    std::vector<PlanOutput> refusals;
  } offsets_;
  std::string table_failure_;
  Probes probes_;
  std::unique_ptr<Profile> profile_;
  // One of the two runs the steps.
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<Hogwild> hogwild_;
};

}  // namespace lockstep
