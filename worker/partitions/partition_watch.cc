#include "worker/partitions/partition_watch.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "proto/job.pb.h"
#include "worker/partitions/grown_file.h"
#include "worker/rank/context.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Action = Choice::Action;
using Entry = Ledger::Entry;

// Sweeps take at most one part in this many of the time.
constexpr int kSweepRest = 20;
// A sweep pauses after this long, so that requests to stop or to save are served.
constexpr auto kSweepSlice = std::chrono::seconds(1);
// Of the partitions that release 0.1.0 trained, the files of this many are listed.
constexpr int kPartitionsAdopted = 48;
constexpr int kSkippedNamedAtOnce = 100;

// No time zone is a day ahead.
int64_t minute_of_tomorrow() {
  const auto time = std::chrono::system_clock::now() + std::chrono::hours(24);
  return std::chrono::floor<std::chrono::minutes>(time.time_since_epoch()).count();
}

bool is_same(const PartitionFile& one, const PartitionFile& other) {
  return one.bytes() == other.bytes() && one.hash() == other.hash();
}

}  // namespace

PartitionWatch::PartitionWatch(const Job& job, const BatchSchema& schema,
                               const RankContext& context, Ledger& ledger)
    : job_(job),
      schema_(schema),
      context_(context),
      ledger_(ledger),
      schedule_(schedule_of(job.partitions())),
      folder_(job.partitions()) {}

bool PartitionWatch::resume() {
  if (ledger_.has_open()) {
    OpenPartition& open = *ledger_.mutable_open();
    for (std::string& file : *open.mutable_files()) {
      file = folder_.locate(open.minute(), file);
      if (context_.check_path) context_.check_path(file);
    }
    if (open.contents().empty() && changed_file().empty()) {
      for (const std::string& file : open.files()) {
        *open.add_contents() = folder_.identify(open.minute(), file);
        open.add_trained_bytes(0);
      }
    }
  }
  bool has_adopted = false;
  for (Entry& entry : *ledger_.mutable_entries()) {
    if (entry.state() != Entry::TRAINED || entry.has_bytes()) continue;
    adopt_files(entry);
    has_adopted = true;
  }
  return has_adopted;
}

// Nothing says which files that release trained, so those that are there count as trained.
void PartitionWatch::adopt_files(Entry& entry) {
  const Contents contents = contents_of(entry.minute()).value_or(Contents());
  entry.set_bytes(contents.bytes);
  entry.set_stamp(contents.stamp);
  if (ledger_.entries().rbegin()->minute() - entry.minute() >=
      kPartitionsAdopted * schedule_.period) {
    return;
  }
  for (const FoundFile& file : identify(entry.minute(), contents)) {
    *entry.add_files() = file.contents;
  }
  std::error_code absent;
  const auto marked = fs::last_write_time(
      folder_.path_of(entry.minute()) / job_.partitions().done_marker(), absent);
  const auto newer = std::ranges::find_if(contents.files, [&](const std::string& file) {
    return fs::last_write_time(file, absent) > marked;
  });
  if (newer == contents.files.end()) return;
  log_warning("{} is newer than its partition's marker, so release 0.1.0 may not have trained it",
              *newer);
}

PartitionWatch::Turn PartitionWatch::look() {
  if (!is_last_sweep_ && is_sweep_due()) {
    if (sweep()) return {Action::kTrain};
    if (sweep_from_ && is_sweep_due()) return {.is_sweeping = true};
  }
  const PartitionFolder::Listing listing = folder_.list();
  schedule_.horizon = minute_of_tomorrow();
  const Choice choice = choose_partition(ledger_, schedule_, listing.minutes,
                                         [&](int64_t minute) { return folder_.done_for(minute); });
  note_skipped(listing);
  if (choice.action == Action::kFinish) return finish(choice);
  is_last_sweep_ = false;
  if (choice.action == Action::kTrain) return open_chosen(choice);
  const Partitions& options = job_.partitions();
  if (choice.minute) return {.awaited = folder_.path_of(*choice.minute) / options.done_marker()};
  if (!std::exchange(found_nothing_, true) && !listing.stray.empty()) {
    log_warning("nothing in {} fits partitions.pattern {}; it holds {}", options.folder(),
                quote(options.pattern()), quote(listing.stray));
  }
  return {.awaited = "a partition in " + options.folder()};
}

PartitionWatch::Turn PartitionWatch::open_chosen(const Choice& choice) {
  const int64_t minute = choice.minute.value();
  std::optional<Contents> contents;
  try {
    contents = contents_of(minute);
  } catch (const InputError&) {
    // A file may have been renamed just then.
    contents = contents_of(minute);
  }
  if (!contents || !contents->is_settled) {
    return {.awaited = "the files of " + folder_.path_of(minute).string(), .is_settling = true};
  }
  const bool is_out_of_order = choice.missing > 0 || find_entry(ledger_, minute) != nullptr ||
                               (found_nothing_ && ledger_.entries().empty());
  if (is_out_of_order) {
    out_of_order_at_ = Clock::now();
    linger_seconds_ = job_.partitions().settle_seconds() - contents->quiet_seconds;
  }
  Arrivals arrivals = arrivals_in({}, minute, *contents);
  count_missing(choice);
  open(minute, *contents, std::move(arrivals));
  return {Action::kTrain};
}

PartitionWatch::Turn PartitionWatch::finish(const Choice& choice) {
  if (!std::exchange(is_last_sweep_, false)) sweep_from_.reset();
  must_end_sweep_ = true;
  if (sweep()) return {Action::kTrain};
  is_last_sweep_ = sweep_from_.has_value();
  if (is_last_sweep_) return {.is_sweeping = true};
  if (unsettled_) {
    return {.awaited = "the files of " + folder_.path_of(*unsettled_).string(),
            .is_settling = true};
  }
  if (seconds_since(out_of_order_at_) < linger_seconds_) {
    return {.awaited = "any earlier partitions that are on their way", .is_settling = true};
  }
  count_missing(choice);
  return {Action::kFinish};
}

void PartitionWatch::count_missing(const Choice& choice) {
  record_missing(ledger_, schedule_, choice);
  // A partition from before the job's start is counted too, until it has been trained.
  const int own = choice.minute == choice.first_missing ? 1 : 0;
  const int64_t missing = choice.missing - own;
  if (missing <= 0) return;
  has_news_ = true;
  log_warning("partition {}{} missing; going on without",
              name_of(choice.first_missing + own * schedule_.period),
              missing > 1 ? fmt::format(" and the next {} are", missing - 1) : " is");
}

void PartitionWatch::open(int64_t minute, const Contents& contents, Arrivals arrivals) {
  if (!arrivals.copy.empty()) {
    log_info("{} has the same contents as another file of its partition, which is trained for both",
             arrivals.copy);
  }
  OpenPartition& partition = *ledger_.mutable_open() = std::move(arrivals.partition);
  partition.set_minute(minute);
  partition.set_stamp(contents.stamp);
  partition.set_accepted(schedule_.accepted.contains(minute));
  skipped_.erase(minute);
}

std::optional<PartitionFolder::Contents> PartitionWatch::contents_of(int64_t minute) {
  ++context_.supervision.chores_done;
  TableLogs tables;
  return folder_.contents(minute, tables);
}

std::vector<FoundFile> PartitionWatch::identify(int64_t minute, const Contents& contents) const {
  std::vector<FoundFile> found;
  for (const std::string& file : contents.files) {
    if (context_.check_path) context_.check_path(file);
    found.push_back({file, folder_.identify(minute, file)});
    ++context_.supervision.chores_done;
  }
  return found;
}

Arrivals PartitionWatch::arrivals_in(const Entry& entry, int64_t minute,
                                     const Contents& contents) const {
  return find_arrivals(entry, identify(minute, contents),
                       [&](const std::string& path, const PartitionFile& trained) {
                         return is_same(folder_.identify(minute, path, trained.bytes()), trained) &&
                                preamble_bytes(job_.data(), schema_, path);
                       });
}

std::string PartitionWatch::changed_file() const {
  const OpenPartition& open = ledger_.open();
  for (int i = 0; i < open.files_size(); ++i) {
    try {
      const PartitionFile now = folder_.identify(open.minute(), open.files(i));
      ++context_.supervision.chores_done;
      if (i < open.contents_size() ? is_same(now, open.contents(i))
                                   : now.bytes() == open.file_bytes(i)) {
        continue;
      }
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it has gone
    }
    return open.files(i);
  }
  return "";
}

double PartitionWatch::seconds_until_quiet(int64_t minute) {
  const std::optional<Contents> contents = contents_of(minute);
  return contents ? job_.partitions().settle_seconds() - contents->quiet_seconds : 0;
}

// True if it has opened a partition. Otherwise the sweep has ended, unless `sweep_from_` is set.
bool PartitionWatch::sweep() {
  const Clock::time_point start = Clock::now();
  if (!sweep_from_) {
    unsettled_.reset();
    swept_tables_ = {};
    next_sweep_ = start;
  }
  const std::optional<int64_t> from = std::exchange(sweep_from_, std::nullopt);
  for (Entry& entry : *ledger_.mutable_entries()) {
    if (entry.state() == Entry::MISSING || entry.minute() < from) continue;
    if (Clock::now() - start > kSweepSlice) {
      sweep_from_ = entry.minute();
      break;
    }
    try {
      if (!revisit(entry)) continue;
      sweep_from_ = entry.minute() + 1;
      return true;
    } catch (const InputError& error) {
      // One that is being removed must not end the job.
      if (!unreadable_.insert(entry.minute()).second) continue;
      log_warning("partition {} cannot be searched for new files: {}", name_of(entry.minute()),
                  error.what());
    }
  }
  if (!sweep_from_) must_end_sweep_ = false;
  next_sweep_ += kSweepRest * (Clock::now() - start);
  return false;
}

// Opens a partition that is past, if it has anything to train that has not been judged.
bool PartitionWatch::revisit(Entry& entry) {
  const int64_t minute = entry.minute();
  const bool is_accepted = schedule_.accepted.contains(minute);
  const bool releases_hold = is_accepted || !job_.partitions().guard();
  const bool releases_rewrite = is_accepted && !entry.accepted();
  const bool is_released = entry.has_hold() ? releases_hold : entry.rewritten() && releases_rewrite;
  const auto is_as_before = [&](const std::optional<Contents>& contents) {
    return !contents || (contents->stamp == entry.stamp() && !is_released);
  };
  ++context_.supervision.chores_done;
  if (is_as_before(folder_.contents(minute, swept_tables_))) return false;
  // A table's log may have changed since the sweep read it.
  const std::optional<Contents> contents = contents_of(minute);
  if (!contents || is_as_before(contents)) return false;
  if (!contents->is_settled) {
    unsettled_ = minute;
    return false;
  }
  const bool is_trained = entry.state() == Entry::TRAINED;
  const bool may_have_news =
      !is_trained || !entry.files().empty() || contents->bytes > entry.bytes();
  Arrivals arrivals = may_have_news ? arrivals_in(entry, minute, *contents) : Arrivals();
  const bool is_rewrite = is_trained && arrivals.is_rewrite;
  const bool is_judged = entry.has_hold() && !releases_hold &&
                         contents_hash(arrivals.partition) == entry.held_contents();
  // A held partition whose files have been removed is opened, to become an empty one.
  const bool has_news = !arrivals.partition.files().empty() || entry.state() == Entry::HELD;
  if (is_judged || !has_news || (is_rewrite && !releases_rewrite)) {
    entry.set_stamp(contents->stamp);
    if (!is_judged) note_rewritten(entry, is_rewrite);
    return false;
  }
  entry.mutable_files()->Assign(arrivals.kept.begin(), arrivals.kept.end());
  if (is_trained) {
    log_warning("partition {} has new rows since it was trained, in {}{}; write {} after the files",
                name_of(minute), arrivals.partition.files(0),
                arrivals.partition.files_size() > 1 ? " and other files" : "",
                job_.partitions().done_marker());
  }
  open(minute, *contents, std::move(arrivals));
  return true;
}

void PartitionWatch::note_rewritten(Entry& entry, bool rewritten) {
  has_news_ |= entry.has_hold() || entry.rewritten() != rewritten;
  entry.clear_hold();
  entry.set_rewritten(rewritten);
  if (!rewritten) return;
  log_warning("partition {}: {}{}", name_of(entry.minute()), kRewrittenText,
              entry.accepted() ? "" : "; partitions.accept trains them too");
}

void PartitionWatch::note_skipped(const PartitionFolder::Listing& listing) {
  if (!listing.minutes.empty() && listing.misnamed > misnamed_) {
    misnamed_ = listing.misnamed;
    log_warning("{} is not trained: its path does not fit partitions.pattern {}", quote(misnamed_),
                quote(job_.partitions().pattern()));
  }
  Skipped skipped;
  int fresh = 0;
  for (auto minute = listing.minutes.rbegin(); minute != listing.minutes.rend(); ++minute) {
    const char* reason = why_skipped(ledger_, schedule_, *minute);
    const bool is_known = skipped_.contains(*minute);
    if (reason == nullptr || (!is_known && !folder_.done_for(*minute))) continue;
    skipped[*minute] = reason;
    if (is_known || ++fresh > kSkippedNamedAtOnce) continue;
    log_warning("partition {} is not trained: {}", name_of(*minute), reason);
  }
  if (fresh > kSkippedNamedAtOnce) {
    log_warning("{} earlier partitions are not trained either", fresh - kSkippedNamedAtOnce);
  }
  has_news_ |= skipped != skipped_;
  skipped_ = std::move(skipped);
}

}  // namespace lockstep
