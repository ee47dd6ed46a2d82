// Rank 0's view of `partitions.folder`: it finds the files to train next, and opens them in the
// ledger.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "core/batch.h"
#include "job/table_logs.h"
#include "worker/partitions/arrivals.h"
#include "worker/partitions/ledger.h"
#include "worker/partitions/ledger_text.h"
#include "worker/partitions/partition_folder.h"

namespace lockstep {

class Job;
struct RankContext;

class PartitionWatch {
 public:
  struct Turn {
    Choice::Action action = Choice::Action::kWait;
    // What it waits for, and whether that is there and only has to stop changing.
    std::string awaited;
    bool is_settling = false;
    // It waits for nothing, but has more past partitions to look at first.
    bool is_sweeping = false;
  };

  PartitionWatch(const Job& job, const BatchSchema& schema, const RankContext& context,
                 Ledger& ledger);

  // Brings a checkpoint's ledger up to date with where the folder is, and lists the files of one
  // from release 0.1.0. True if the ledger has learned what only a checkpoint can keep.
  bool resume();
  // After kTrain, the ledger has an open partition.
  Turn look();
  // A file of the open partition that is no longer as it was listed, or empty.
  std::string changed_file() const;
  // Until a partition will not have changed for `settle_seconds`. Any rank may ask.
  double seconds_until_quiet(int64_t minute);

  const PartitionFolder& folder() const { return folder_; }
  const Skipped& skipped() const { return skipped_; }
  // Whether to_json_lines() has something new to say, since the last call.
  bool take_news() { return std::exchange(has_news_, false); }

 private:
  using Contents = PartitionFolder::Contents;

  std::string name_of(int64_t minute) const { return folder_.calendar().name_of(minute); }
  std::optional<Contents> contents_of(int64_t minute);
  std::vector<FoundFile> identify(int64_t minute, const Contents& contents) const;
  Arrivals arrivals_in(const Ledger::Entry& entry, int64_t minute, const Contents& contents) const;
  void adopt_files(Ledger::Entry& entry);
  Turn open_chosen(const Choice& choice);
  Turn finish(const Choice& choice);
  void open(int64_t minute, const Contents& contents, Arrivals arrivals);
  void count_missing(const Choice& choice);
  bool is_sweep_due() const { return must_end_sweep_ || Clock::now() >= next_sweep_; }
  bool sweep();
  bool revisit(Ledger::Entry& entry);
  void note_rewritten(Ledger::Entry& entry, bool rewritten);
  void note_skipped(const PartitionFolder::Listing& listing);

  const Job& job_;
  const BatchSchema& schema_;
  const RankContext& context_;
  Ledger& ledger_;
  Schedule schedule_;
  PartitionFolder folder_;
  Skipped skipped_;
  // These two have had their warnings.
  std::string misnamed_;
  std::set<int64_t> unreadable_;
  bool has_news_ = false;

  // A sweep looks again at the partitions that are past. It goes on from here after each find, and
  // after each slice of time.
  std::optional<int64_t> sweep_from_;
  Clock::time_point next_sweep_;
  // The sweep ends before a new partition is opened. The first does, for partitions.accept.
  bool must_end_sweep_ = true;
  // The sweep began once nothing else was left to train.
  bool is_last_sweep_ = false;
  // As the sweep first saw them.
  TableLogs swept_tables_;
  // One that the latest sweep found changing.
  std::optional<int64_t> unsettled_;
  // While partitions arrive out of order, more may be on their way.
  bool found_nothing_ = false;
  Clock::time_point out_of_order_at_;
  double linger_seconds_ = 0;
};

}  // namespace lockstep
