#include "worker/training/checkpointer.h"

#include <algorithm>
#include <thread>

#include "base/checksum.h"
#include "base/cores.h"
#include "base/error.h"
#include "base/log.h"
#include "proto/job.pb.h"
#include "store/stored_format.h"
#include "store/versions.h"
#include "worker/rank/outputs.h"

namespace lockstep {
namespace {

// How long after its start a write may hold up the report of a fault.
constexpr auto kWriteGrace = std::chrono::minutes(2);
// How much longer than rank 0 another rank may take to write.
constexpr auto kPieceLimit = std::chrono::hours(1);
constexpr auto kLookInterval = std::chrono::milliseconds(50);
// By default, training goes on for so many times as long as a pause took before it pauses again.
constexpr double kTrainingForPause = 42;

bool is_ready(const std::future<void>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

// A run replaces or removes these, whether or not it reads them.
void require_known_results(const OutputFolder& output) {
  require_known_model_format(output.model());
  std::error_code absent;
  for (const auto& best : std::filesystem::directory_iterator(output.best_models(), absent)) {
    require_known_model_format(best.path());
  }
  require_known_versions(output.published());
}

}  // namespace

Checkpointer::Checkpointer(const Checkpointing& policy, const RankContext& context, State& state)
    : policy_(policy),
      context_(context),
      supervision_(context.supervision),
      state_(state),
      leads_(context.group.leads()),
      tick_(chore_tick(context)),
      folder_(context.output, context.staging, tick_, context.store),
      chain_(folder_, tick_),
      snapshot_(state, context.snapshot_memory, context.group.ranks_on_host()) {}

std::optional<TrainingPosition> Checkpointer::find() {
  const HostGroup& group = context_.group;
  if (leads_) require_known_results(context_.output);
  found_ = group.broadcast(leads_ ? folder_.choose() : "");
  if (!found_.empty()) manifest_ = folder_.manifest(found_);
  supervision_.checkpoint_step = manifest_.position().step();
  is_overdue_ = is_outside_store();

  const SnapshotIndex own = snapshot_.index().value_or(SnapshotIndex());
  const bool is_newest = own.has_id() && (own.position().step() > saved_step() ||
                                          (!found_.empty() && own.checkpoint() == found_));
  const std::vector<uint64_t> ids = group.gather<uint64_t>(is_newest ? own.id() : 0);
  if (ids.front() != 0 && std::ranges::count(ids, ids.front()) == group.size()) {
    found_snapshot_ = own;
    supervision_.snapshot_step = own.position().step();
    // Or a job that dies often would never reach the disk.
    is_overdue_ |= own.position().step() > saved_step();
    state_.tables().count_as_free(snapshot_.held_bytes());
    log_info("resuming from the snapshot in host memory at step {}", own.position().step());
    // Only rank 0 keeps the ledger up to date.
    return group.broadcast(own.position());
  }
  snapshot_.release();
  if (found_.empty()) return std::nullopt;
  log_info("resuming from the checkpoint at step {}", saved_step());
  return manifest_.position();
}

bool Checkpointer::is_outside_store() const {
  return context_.store != nullptr && !found_.empty() &&
         manifest_.piece_folder() != context_.store->folder().pieces();
}

const Chain* Checkpointer::own_chain() const {
  const int rank = context_.group.rank();
  return rank < manifest_.chains_size() ? &manifest_.chains(rank) : nullptr;
}

void Checkpointer::restore_snapshot() {
  const std::optional<StateImage> image = snapshot_.restore(*found_snapshot_, tick_);
  if (context_.group.least(image ? 1 : 0) == 0) {
    if (leads_) log_warning("the snapshot does not fit the job's new placement of its tables");
    snapshot_.discard();
    throw TryEarlierCheckpoint();
  }
  if (found_.empty() || found_snapshot_->checkpoint() != found_) return;
  const StateShare share = share_of(state_);
  if (own_chain() == nullptr) return;
  writing_ = std::async(std::launch::async, [this, share, image] {
    chain_.adopt(found_, *own_chain(), share, *image);
  });
}

void Checkpointer::load(const std::function<bool(const TensorFile&)>& from_disk) {
  if (found_snapshot_) return restore_snapshot();
  const int saved_ranks = manifest_.position().cursors_size();
  if (state_.ranks_differ() && saved_ranks != context_.group.size()) {
    throw InputError(
        "the checkpoint is of {} ranks, and a program with its own collectives cannot be resized; "
        "run it with --ranks {}",
        saved_ranks, saved_ranks);
  }
  bool is_exact = false;
  try {
    std::unique_ptr<TensorFile> file;
    read_together(context_.group,
                  [&] { file = folder_.open(found_, manifest_, shards_of_tables(state_)); });
    is_exact = from_disk(*file);
  } catch (const DamagedPiece& damage) {
    if (leads_) folder_.set_aside(found_, damage.what());
    throw TryEarlierCheckpoint();
  }
  if (!is_exact) return;
  const StateShare share = share_of(state_);
  if (own_chain() != nullptr) chain_.adopt(found_, *own_chain(), share, image_of(state_));
}

bool Checkpointer::distrust_snapshot() const {
  if (!found_snapshot_ || found_snapshot_->position().step() == saved_step()) return false;
  snapshot_.discard();
  return true;
}

bool Checkpointer::has_trained_enough() const {
  return seconds_since(std::max(last_saved_, last_copied_)) >= kTrainingForPause * pause_seconds_;
}

bool Checkpointer::wants_checkpoint() const {
  const double seconds = policy_.every_seconds();
  // In place of a snapshot, it costs nothing more.
  const bool is_due = seconds > 0 && seconds_since(last_saved_) >= seconds &&
                      (policy_.has_every_seconds() || has_trained_enough() || wants_snapshot());
  return supervision_.checkpoints_requested > requests_taken_ ||
         (policy_.keep() > 0 && (is_overdue_ || is_due));
}

bool Checkpointer::wants_snapshot() const {
  const double seconds = policy_.snapshot_seconds();
  return policy_.keep() > 0 && !snapshot_.lacks_memory() && seconds > 0 &&
         seconds_since(last_copied_) >= seconds &&
         (policy_.has_snapshot_seconds() || has_trained_enough());
}

void Checkpointer::finish_writing() {
  if (writing_.valid()) writing_.get();
}

void Checkpointer::vote(int64_t step, bool allows_snapshots, Votes& votes) {
  if (supervision_.stop_requested) votes.stop = 1;
  if (writing_.valid() && is_ready(writing_)) finish_writing();
  if (leads_ && policy_.keep() > 0 && policy_.every_steps() > 0 &&
      step % policy_.every_steps() == 0)
    votes.checkpoint = 1;
  // The others have no fixed step, so they wait until they need not hold training up.
  if (writing_.valid()) return;
  const bool checkpoint = wants_checkpoint();
  if (!checkpoint && !(allows_snapshots && wants_snapshot())) return;
  if (Clock::now() < next_look_) return;
  const bool is_prepared = snapshot_.prepare();
  if (!is_prepared || !leads_) next_look_ = after(kLookInterval);
  if (!is_prepared || !leads_) return;
  if (checkpoint) {
    votes.checkpoint = 1;
  } else if (!snapshot_.lacks_memory()) {
    votes.snapshot = 1;
  }
}

void Checkpointer::add_cursors(TrainingPosition& position, const std::string& cursor) const {
  const std::vector<std::string> cursors = context_.group.gather(cursor);
  position.mutable_cursors()->Assign(cursors.begin(), cursors.end());
}

std::string Checkpointer::piece_name(int rank) const {
  const std::string generation = std::filesystem::path(context_.staging.path()).filename();
  return fmt::format("rank{}-{:016x}-{:06}.piece", rank, hash_of(generation), saves_);
}

void Checkpointer::seal_snapshot(const TrainingPosition& position, const std::string& checkpoint) {
  SnapshotIndex index;
  index.set_id(hash_of(piece_name(0)) | 1);
  *index.mutable_position() = position;
  index.set_checkpoint(checkpoint);
  snapshot_.seal(std::move(index));
  supervision_.snapshot_step = position.step();
}

void Checkpointer::take_snapshot(TrainingPosition position, const std::string& cursor) {
  add_cursors(position, cursor);
  finish_writing();
  snapshot_.wait_until_prepared();
  ++saves_;
  const Clock::time_point start = Clock::now();
  if (!snapshot_.lacks_memory() && snapshot_.take(image_of(state_), tick_))
    seal_snapshot(position, "");
  pause_seconds_ = seconds_since(start);
  last_copied_ = Clock::now();
}

void Checkpointer::save(TrainingPosition position, const std::string& cursor, Occasion occasion) {
  const Clock::time_point start = Clock::now();
  finish_writing();
  // After this, the last checkpoint is committed, and stays until the next is.
  add_cursors(position, cursor);
  if (occasion == Occasion::kEnd && policy_.keep() == 0) return;
  if (occasion == Occasion::kGoingOn) snapshot_.wait_until_prepared();
  ++saves_;
  is_overdue_ = false;
  requests_taken_ = supervision_.checkpoints_requested;
  const std::string name = checkpoint_name(position, occasion == Occasion::kEnd);

  const Clock::time_point copying = Clock::now();
  const StateShare share = share_of(state_);
  const StateImage live = image_of(state_);
  const std::optional<StateImage> copy = snapshot_.take(live, tick_);
  if (copy) pause_seconds_ = seconds_since(copying);
  const auto write = [this, name, share, occasion, image = copy.value_or(live)] {
    if (leads_ || share.all_ranks_save)
      chain_.save(name, piece_name(context_.group.rank()), share, image,
                  occasion == Occasion::kEnd);
  };
  const auto conclude = [this, position, name,
                         writers = share.all_ranks_save ? context_.group.size() : 1,
                         served = requests_taken_] {
    if (leads_) commit(position, name, writers, served);
  };
  if (occasion == Occasion::kGoingOn) {
    copy ? seal_snapshot(position, name) : write();
    writing_ = std::async(std::launch::async, [this, write, conclude, is_written = !copy] {
      give_way();
      try {
        if (!is_written) write();
        conclude();
      } catch (...) {
        has_failed_ = true;
        throw;
      }
    });
    // A rank without a snapshot has written by now. A step would not wait that long for it.
    context_.group.barrier();
    pause_seconds_ = seconds_since(copying);
  } else {
    write();
    conclude();
    // What follows may end the generation: a rank that leaves, or a bad held-out row.
    context_.group.barrier();
    // Only now, since a job that resumes between partitions publishes what it has loaded.
    if (copy) seal_snapshot(position, name);
  }
  latest_ = folder_.path_of(name);
  if (leads_) supervision_.checkpoint_pause_seconds = seconds_since(start);
  last_saved_ = Clock::now();
  if (copy) last_copied_ = last_saved_;
}

// The ranks' links are busy with steps, so their pieces show that they are done.
void Checkpointer::commit(const TrainingPosition& position, const std::string& name, int writers,
                          int64_t served) {
  CheckpointManifest manifest;
  *manifest.mutable_position() = position;
  const Clock::time_point start = Clock::now();
  while (manifest.chains_size() < writers) {
    const std::string piece = piece_name(manifest.chains_size());
    if (const std::optional<Chain> chain = folder_.chain_to(name, piece)) {
      *manifest.add_chains() = *chain;
    } else if (Clock::now() - start > kPieceLimit) {
      throw RunError(
          "rank {} has not written {} to {} in {} h; all hosts must share the output folder",
          manifest.chains_size(), piece,
          context_.store != nullptr ? context_.store->folder().pieces() : context_.staging / name,
          kPieceLimit.count());
    } else {
      // A later run removes this one's pieces.
      if (context_.store != nullptr && Clock::now() - start > 20 * kLookInterval)
        context_.store->claim().require_held();
      std::this_thread::sleep_for(std::min<Clock::duration>(
          (Clock::now() - start) / 8 + std::chrono::milliseconds(1), kLookInterval));
    }
  }
  folder_.commit(name, manifest, std::max(policy_.keep(), 1));
  supervision_.checkpoint_step = position.step();
  supervision_.checkpoints_served = served;
}

void Checkpointer::wait_for_latest() const {
  const auto is_pending = [&] {
    std::error_code ignored;
    if (has_failed_) return false;
    if (writing_.valid() && !is_ready(writing_)) return true;
    return !leads_ && !latest_.empty() && !std::filesystem::exists(latest_, ignored);
  };
  while (Clock::now() < last_saved_ + kWriteGrace && is_pending()) {
    tick_();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace lockstep
