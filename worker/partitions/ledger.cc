#include "worker/partitions/ledger.h"

#include <algorithm>

#include "core/error.h"
#include "proto/job.pb.h"
#include "worker/metrics/json_text.h"
#include "worker/partitions/calendar.h"
#include "worker/report.h"

namespace lockstep {
namespace {

using Action = Choice::Action;
using Entry = Ledger::Entry;

int64_t newest_minute(const Ledger& ledger) { return ledger.entries().rbegin()->minute(); }

bool may_come_late(const Ledger& ledger, const Schedule& schedule, int64_t minute) {
  return newest_minute(ledger) - minute <= schedule.late_limit * schedule.period;
}

std::optional<int64_t> next_minute(const Ledger& ledger, const Schedule& schedule,
                                   std::span<const int64_t> present) {
  if (!ledger.entries().empty()) return newest_minute(ledger) + schedule.period;
  if (schedule.first || present.empty()) return schedule.first;
  return present.front();
}

// The first one from `next` on that is done, unless that means a gap and it is too soon to tell.
std::optional<int64_t> first_done(int64_t next, const Schedule& schedule,
                                  std::span<const int64_t> present, const DoneFor& done_for) {
  // A listing can miss a folder that is made meanwhile.
  if (done_for(next)) return next;
  std::optional<int64_t> first;
  for (const int64_t minute : present) {
    if (minute <= next || (minute - next) % schedule.period != 0) continue;
    if (minute > schedule.horizon) break;
    const std::optional<double> seconds = done_for(minute);
    if (!seconds) continue;
    if (!first) first = minute;
    if (*seconds >= schedule.grace_seconds) return first;
  }
  return std::nullopt;
}

void forget_old_entries(Ledger& ledger) {
  ledger.mutable_entries()->DeleteSubrange(0, std::max(ledger.entries_size() - kLedgerEntries, 0));
}

void add_rows(Ledger::Rows& sum, const RowCounts& rows) {
  sum.set_trained(sum.trained() + rows.trained);
  sum.set_rejected(sum.rejected() + rows.rejected);
  sum.set_dropped(sum.dropped() + rows.dropped);
}

}  // namespace

Schedule schedule_of(const Partitions& options) {
  const PartitionCalendar calendar(options.pattern());
  return {.period = options.has_every_minutes() ? options.every_minutes() : calendar.unit(),
          .first = calendar.minute_of(options.first()),
          .last = calendar.minute_of(options.last()),
          .grace_seconds = options.grace_seconds(),
          .late_limit = options.late_limit()};
}

bool is_sound(const Ledger& ledger, const Schedule& schedule) {
  const OpenPartition& open = ledger.open();
  if (open.files_size() != open.file_bytes_size() || ledger.entries_size() > kLedgerEntries) {
    return false;
  }
  if (ledger.entries().empty()) return true;
  int64_t next = ledger.entries(0).minute();
  bool may_be_open = false;
  for (const Entry& entry : ledger.entries()) {
    if (entry.minute() != next) return false;
    may_be_open |= next == open.minute() && entry.state() == Entry::MISSING;
    next += schedule.period;
  }
  return !ledger.has_open() || may_be_open || open.minute() == next;
}

Choice choose_partition(const Ledger& ledger, const Schedule& schedule,
                        std::span<const int64_t> present, const DoneFor& done_for) {
  for (const Entry& entry : ledger.entries()) {
    if (entry.state() == Entry::MISSING && may_come_late(ledger, schedule, entry.minute()) &&
        done_for(entry.minute())) {
      return {Action::kTrain, entry.minute()};
    }
  }
  const std::optional<int64_t> next = next_minute(ledger, schedule, present);
  if (!next) return {Action::kWait};
  const int64_t last = schedule.last.value_or(INT64_MAX);
  if (*next > last) return {Action::kFinish};
  const std::optional<int64_t> done = first_done(*next, schedule, present, done_for);
  if (!done) return {Action::kWait, next};
  if (*done > last) return {Action::kFinish, {}, (last - *next) / schedule.period + 1, *next};
  return {Action::kTrain, done, (*done - *next) / schedule.period, *next};
}

bool is_passed_over(const Ledger& ledger, const Schedule& schedule, int64_t minute) {
  if (ledger.entries().empty() || minute < ledger.entries(0).minute()) return false;
  const int64_t offset = minute - ledger.entries(0).minute();
  if (offset % schedule.period != 0) return true;
  return !may_come_late(ledger, schedule, minute) &&
         ledger.entries(static_cast<int>(offset / schedule.period)).state() == Entry::MISSING;
}

void record_missing(Ledger& ledger, const Schedule& schedule, const Choice& choice) {
  ledger.set_missing(ledger.missing() + choice.missing);
  for (int64_t i = std::max<int64_t>(choice.missing - kLedgerEntries, 0); i < choice.missing; ++i) {
    ledger.add_entries()->set_minute(choice.first_missing + i * schedule.period);
  }
  forget_old_entries(ledger);
}

void close_partition(Ledger& ledger, const RowCounts& rows, int64_t step) {
  const int64_t minute = ledger.open().minute();
  auto& entries = *ledger.mutable_entries();
  const auto known = std::find_if(entries.begin(), entries.end(),
                                  [&](const Entry& entry) { return entry.minute() == minute; });
  const bool late = known != entries.end();
  Entry& entry = late ? *known : *entries.Add();
  expect(entry.state() == Entry::MISSING, "a partition is trained once");
  entry.set_minute(minute);
  entry.set_late(late);
  entry.set_step(step);
  entry.set_evaluation(ledger.open().evaluation());
  add_rows(*entry.mutable_rows(), rows);
  add_rows(*ledger.mutable_rows(), rows);
  if (late) {
    ledger.set_missing(ledger.missing() - 1);
    ledger.set_late(ledger.late() + 1);
  }
  if (rows.trained > 0) {
    entry.set_state(Entry::TRAINED);
    ledger.set_trained(ledger.trained() + 1);
    ledger.set_latest_minute(minute);
  } else {
    entry.set_state(Entry::EMPTY);
    ledger.set_empty(ledger.empty() + 1);
  }
  ledger.clear_open();
  forget_old_entries(ledger);
}

RowCounts counts_of(const Ledger::Rows& rows) {
  return {rows.trained() + rows.rejected() + rows.dropped(), rows.trained(), rows.rejected(),
          rows.dropped()};
}

std::string to_json_lines(const Ledger& ledger, const PartitionCalendar& calendar) {
  std::string lines;
  for (const Entry& entry : ledger.entries()) {
    lines += fmt::format(R"({{"partition": {}, "state": "{}")",
                         json_string(calendar.name_of(entry.minute())),
                         Entry::State_Name(entry.state()));
    if (entry.state() != Entry::MISSING) {
      lines += fmt::format(R"(, "late": {}, "step": {}, "rows": {}, "eval": {})", entry.late(),
                           entry.step(), to_json(counts_of(entry.rows())),
                           entry.evaluation().empty() ? "null" : entry.evaluation());
    }
    lines += "}\n";
  }
  return lines;
}

}  // namespace lockstep
