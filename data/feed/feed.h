#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/fingerprint.h"
#include "core/batch.h"
#include "data/feed/batch_source.h"
#include "data/input/deal.h"
#include "devices/device.h"

namespace lockstep {

class Data;

// Compressed, filtered and Parquet files of up to this size in all are worth an extra pass.
inline constexpr int64_t kLargeInputBytes = int64_t{1} << 30;

struct RejectedRow {
  // FILE:LINE
  std::string place;
  std::string reason;
};

struct FeedOptions {
  std::vector<std::string> files;
  BatchSchema schema;
  // Rows a step, over all ranks.
  int64_t batch_size = 1;
  int lanes = 1;
  int rank = 0;
  int ranks = 1;
  uint64_t seed = 0;
  // Without it, one lane gives the rows in input order.
  bool shuffle = false;
  int epochs = 1;
  // With data.validation_fraction: gives the held-out rows, and not the others.
  bool held_out = false;
  // As data.negative_sample_rate. The rows that it leaves out count as dropped.
  double negative_sample_rate = 1;
  // For predicting: labels, the weight and the group may be absent, and read as 0.
  bool labels_optional = false;
  // What messages call data.max_bad_rows. Empty if nothing can skip a row.
  std::string bad_rows_setting = "data.max_bad_rows";
  // Where this rank saves its rejected rows. The file is made only if there are some.
  std::string rejected_path;
  // Called on a background thread for each of the first epoch's, in place of a warning.
  std::function<void(const RejectedRow&)> on_rejected;
  // To resume: what cursor() gave on every rank of the earlier run, at one step.
  std::vector<std::string> cursors;
  // A folder that the ranks share. Compressed, filtered and Parquet files are unpacked there to be
  // shuffled. Without it they are read from their starts.
  std::string unpack_folder;
  // Gives every rank's bytes. With it all ranks must make their feeds together: they compare their
  // files, and share the unpacking.
  std::function<std::vector<std::string>(const std::string&)> gather;
  // Called while the constructor waits for a file, with the seconds since anything came. If it
  // gives false on any rank, all throw Stopped.
  std::function<bool(const std::string& file, double idle_seconds)> on_wait;
  // The most that the step loop holds at once.
  int held_batches = kMaxHeldBatches;
  // Parsing threads. 0 chooses by the cores that the process may use.
  int threads = 0;
  // Gives batch memory, usually Device::allocate_pinned. Called from a background thread too, when
  // ragged ids outgrow a buffer. Nothing is freed before the feed is. Default: the heap.
  std::function<Buffer(int64_t bytes)> allocate;
};

// Reads this rank's lanes on background threads, ahead of the step loop and across epochs.
// A batch's buffer is only sure to hold layout().bytes(batch.ragged_ids) bytes.
//
// A feed sees one rank. Whether the whole job has no rows, and whether the ranks' rejected rows
// together pass max_bad_rows, is for the caller to find from the sum of counts().
class Feed final : public BatchSource {
 public:
  // `data` gives the format, the label's rule, the filter and max_bad_rows. Its files, batch size,
  // lanes and shuffle are not used. Throws InputError if a file is missing, has changed, or
  // differs between the ranks.
  Feed(const Data& data, const FeedOptions& options);
  ~Feed() override;

  Batch next() override;
  void commit() override;
  void finish_epoch() override;
  // After a resume, rank 0 carries the earlier run's counts.
  RowCounts counts() const override;

  const BatchLayout& layout() const;
  FileList fingerprints() const;
  // The stored size of the files that are not read in small ranges. Their first rows come first.
  int64_t streamed_bytes() const;
  // From 0. It equals `epochs` when all are finished.
  int epoch() const;
  // A serialised FeedCursor: the rows of this rank's lanes that are not yet committed. With the
  // same number of lanes a resume gives the same batches; with another, the same rows.
  std::string cursor() const;

  // Any thread may call these.
  // How much of this rank's input, over all epochs, is committed: 0 to 1.
  double fraction_done() const;
  // The file that the next rows are awaited from.
  std::string current_file() const;
  // Time that next() has spent waiting for rows, a wait in progress included.
  double seconds_waiting() const;
  // A few of the distinct texts in the label column, sorted.
  std::vector<std::string> label_values() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep
