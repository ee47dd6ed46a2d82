#pragma once

#include <cstdint>
#include <future>
#include <optional>

#include "base/file.h"
#include "proto/piece.pb.h"
#include "runtime/saving/state_image.h"

namespace lockstep {

// A copy of one rank's state in host memory. Checkpoints are written from it while training goes
// on. It lies in a file without a name, which the supervisor holds too, so it outlives this
// process.
class Snapshot {
 public:
  // `sharers` ranks divide this host's memory. `state` must outlive it.
  Snapshot(State& state, int descriptor, int64_t sharers);

  // What it holds, if that is whole.
  std::optional<SnapshotIndex> index() const;
  // As restore_image(). It also gives the image, which is valid until the next prepare().
  std::optional<StateImage> restore(const SnapshotIndex& index, const std::function<void()>& tick);

  // Gets memory for the state, on another thread. Nothing may be reading an image of it. A step may
  // be in flight. True once it is ready, or knows that the host has too little.
  bool prepare();
  void wait_until_prepared();
  bool lacks_memory() const { return lacks_memory_; }

  // Copies the image, if it is prepared for that much. It is not whole until it is sealed.
  std::optional<StateImage> take(const StateImage& live, const std::function<void()>& tick);
  void seal(SnapshotIndex index);
  void discard() const;
  // Gives its memory back too. It must not have been prepared.
  void release() const;
  int64_t held_bytes() const;

 private:
  Buffer map(int64_t bytes) const;
  Buffer allocate(int64_t bytes) const;
  StateImage image_of_arrays() const;
  void write_header(int64_t index_offset, int64_t index_bytes) const;

  State& state_;
  int descriptor_;
  int64_t sharers_;
  bool lacks_memory_ = false;
  // What `memory_` has, or is about to have. After restore() it is 0, though there is memory.
  int64_t capacity_ = 0;
  Buffer memory_;
  // Of the last take() or restore().
  SnapshotIndex arrays_;
  std::future<Buffer> allocating_;
};

}  // namespace lockstep
