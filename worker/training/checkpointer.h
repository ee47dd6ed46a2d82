// One rank's part in saving and resuming. Each rank writes a piece with its share of the state, and
// rank 0 commits the manifest when all pieces are there.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <optional>
#include <string>

#include "base/deadline.h"
#include "core/batch.h"
#include "runtime/saving/piece_chain.h"
#include "runtime/saving/snapshot.h"
#include "worker/rank/context.h"

namespace lockstep {

class Checkpointing;

// Thrown on all ranks if what they were loading proves unusable. It has been set aside, so they can
// begin again with a new State.
struct TryEarlierCheckpoint : std::exception {};

// All ranks make the same calls, vote(), wait_for_latest() and distrust_snapshot() aside. The state
// must outlive it.
class Checkpointer {
 public:
  Checkpointer(const Checkpointing& policy, const RankContext& context, State& state);

  // Finds the snapshot that all ranks have or, if that is older, the newest sound checkpoint.
  std::optional<TrainingPosition> find();
  // Of the newest checkpoint that was found, or -1.
  int64_t saved_step() const { return found_.empty() ? -1 : manifest_.position().step(); }
  // The job has gained or changed its store since that checkpoint.
  bool is_outside_store() const;
  // Fills the state from what was found. `from_disk` loads a checkpoint's tensors, and says whether
  // the state is then exactly the checkpoint's.
  void load(const std::function<bool(const TensorFile&)>& from_disk);
  // If it was a snapshot that is ahead of the disk, the next generation will not use it.
  bool distrust_snapshot() const;

  // Before the launch of `step`, counted from 1. It throws what a background write has thrown.
  void vote(int64_t step, bool allows_snapshots, Votes& votes);

  // No step may be in flight during these two.
  void take_snapshot(TrainingPosition position, const std::string& cursor);
  enum class Occasion : uint8_t { kGoingOn, kStopping, kEnd };
  // With kGoingOn it returns once the state is in the snapshot, if there is memory for one. On
  // other occasions all ranks return once the checkpoint is on the disk.
  void save(TrainingPosition position, const std::string& cursor, Occasion occasion);
  // For a rank whose fault will end the job, and with it a write that is under way. It needs no
  // other rank's help, and gives up in time.
  void wait_for_latest() const;

 private:
  void restore_snapshot();
  const Chain* own_chain() const;
  bool has_trained_enough() const;
  bool wants_checkpoint() const;
  bool wants_snapshot() const;
  void add_cursors(TrainingPosition& position, const std::string& cursor) const;
  void seal_snapshot(const TrainingPosition& position, const std::string& checkpoint);
  std::string piece_name(int rank) const;
  void commit(const TrainingPosition& position, const std::string& name, int writers,
              int64_t served);
  void finish_writing();

  const Checkpointing& policy_;
  const RankContext& context_;
  Supervision& supervision_;
  State& state_;
  bool leads_;
  std::function<void()> tick_;
  CheckpointFolder folder_;
  PieceChain chain_;
  Snapshot snapshot_;

  // The newest checkpoint on the disk, and the snapshot that is to be loaded in its place.
  std::string found_;
  CheckpointManifest manifest_;
  std::optional<SnapshotIndex> found_snapshot_;

  // Checkpoints and snapshots so far.
  int64_t saves_ = 0;
  // Of the latest checkpoint, which may still be on its way there.
  std::filesystem::path latest_;
  std::atomic<bool> has_failed_ = false;
  int64_t requests_taken_ = 0;
  bool is_overdue_ = false;
  Clock::time_point last_saved_ = Clock::now();
  Clock::time_point last_copied_ = Clock::now();
  // At the snapshot's memory.
  Deadline next_look_;
  // How long the latest of each kind held up training.
  double pause_seconds_ = 0;
  // Last, since its destructor waits for the thread that uses the rest.
  std::future<void> writing_;
};

}  // namespace lockstep
