// Finds the rows that changed between two images of a state, by a 64-bit hash of each. That costs
// the step nothing, and sees every writer: updates, new keys, sweeps and count decay alike.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/saving/state_image.h"
#include "runtime/saving/state_share.h"
#include "store/checkpoints/piece_writer.h"

namespace lockstep {

// Of some rows of a share.
class ChangedRows {
 public:
  struct Bytes {
    int64_t all = 0;
    int64_t changed = 0;
  };

  virtual ~ChangedRows() = default;
  // About what all of them take, without a scan.
  virtual int64_t bytes_in(const StateImage& image) const = 0;
  // Compares them with those of the last scan. At the first, all have changed.
  virtual Bytes scan(const StateImage& image) = 0;
  // Writes those that the scan of this image found, or all, which needs no scan. The pieces share
  // the work, and must have the same sets. Throws RecurringError for a parameter that is not
  // finite.
  virtual void write(const StateImage& image, bool all, std::span<PieceWriter> pieces) = 0;
};

// `tick` is called now and then, from any thread, and may throw.
std::vector<std::unique_ptr<ChangedRows>> track_changes(const StateShare& share,
                                                        const std::function<void()>& tick);

}  // namespace lockstep
