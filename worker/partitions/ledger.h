// The rules for which partition comes next, and the record of those that are past. Nothing here
// touches a file or a clock.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "proto/checkpoint.pb.h"
#include "worker/feed/batch_source.h"

namespace lockstep {

class PartitionCalendar;
class Partitions;

// Older entries leave the ledger, and stay only in its totals.
inline constexpr int kLedgerEntries = 2000;

// Times are minutes since 1970.
struct Schedule {
  int64_t period = 60;
  std::optional<int64_t> first;
  std::optional<int64_t> last;
  double grace_seconds = 0;
  int64_t late_limit = 0;
  // A partition dated after this is a mistake for now, so it makes no other one missing.
  int64_t horizon = INT64_MAX;
};

// `options` are valid.
Schedule schedule_of(const Partitions& options);

// For how many seconds a partition has been done. Nothing if it is not.
using DoneFor = std::function<std::optional<double>(int64_t minute)>;

struct Choice {
  enum class Action : uint8_t { kWait, kTrain, kFinish };
  Action action = Action::kWait;
  // The partition to wait for, if it is known, or to train.
  std::optional<int64_t> minute;
  // This many, from `first_missing` on, are to be counted as missing first.
  int64_t missing = 0;
  int64_t first_missing = 0;
};

// Whether the rules could have led to it. The functions below rely on that.
bool is_sound(const Ledger& ledger, const Schedule& schedule);

// `present` has the partitions whose folders exist, in order.
Choice choose_partition(const Ledger& ledger, const Schedule& schedule,
                        std::span<const int64_t> present, const DoneFor& done_for);
// Whether the rules have passed this partition by, though it is not from before the job's start.
bool is_passed_over(const Ledger& ledger, const Schedule& schedule, int64_t minute);

void record_missing(Ledger& ledger, const Schedule& schedule, const Choice& choice);
// Moves the open partition to the entries.
void close_partition(Ledger& ledger, const RowCounts& rows, int64_t step);

RowCounts counts_of(const Ledger::Rows& rows);
// A line for each entry.
std::string to_json_lines(const Ledger& ledger, const PartitionCalendar& calendar);

}  // namespace lockstep
