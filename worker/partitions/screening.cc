#include "worker/partitions/screening.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "job/table_logs.h"
#include "proto/job.pb.h"
#include "worker/columns/warnings.h"
#include "worker/partitions/guard.h"
#include "worker/partitions/partition_folder.h"
#include "worker/partitions/task_profiles.h"
#include "worker/rank/outputs.h"

namespace lockstep {
namespace {

// Of the partitions that release 0.1.0 trained, the files of this many are sampled.
constexpr int kPartitionsSampled = 24;
constexpr size_t kReasonsGiven = 5;

std::string joined(std::vector<std::string> reasons) {
  if (reasons.size() > kReasonsGiven) {
    const size_t others = reasons.size() - kReasonsGiven;
    reasons.resize(kReasonsGiven);
    reasons.push_back(fmt::format("and {} more", others));
  }
  return fmt::to_string(fmt::join(reasons, "; "));
}

}  // namespace

Screening::Screening(const Job& job, const Program& program, const RankContext& context,
                     Ledger& ledger)
    : job_(job), program_(program), context_(context), ledger_(ledger) {}

DataProfile Screening::sample(const std::vector<std::string>& files) const {
  return sample_columns(job_.data(), program_.schema(), files, {.tick = chore_tick(context_)});
}

void Screening::prepare(const PartitionFolder& folder) {
  if (!ledger_.recent().empty()) return;
  if (job_.has_warm_start() && ledger_.trained() == 0) {
    remember(ledger_, profile_of_warm_start(job_.warm_start(), program_.targets()), false);
  }
  for (int i = 0; i < ledger_.entries_size(); ++i) {
    const Ledger::Entry& entry = ledger_.entries(i);
    if (entry.state() != Ledger::Entry::TRAINED) continue;
    DataProfile partition;
    // Its files are listed only if they are there, and the daemon may read them.
    if (ledger_.entries_size() - i <= kPartitionsSampled && !entry.files().empty()) {
      TableLogs tables;
      partition = sample(folder.files(entry.minute(), tables));
    }
    add_tasks(entry.evaluation(), program_.targets(), partition);
    remember(ledger_, std::move(partition), false);
  }
}

std::string Screening::screen(const std::string& name, const std::vector<std::string>& files,
                              const Statistics& result) {
  DataProfile partition = sample(files);
  add_tasks(result, partition);
  // The scores of a model with fresh weights say nothing of the partition.
  if (ledger_.rebuilt()) {
    for (DataProfile& profile : *ledger_.mutable_recent()) forget_scores(profile);
  }
  const std::string reasons = joined(reasons_to_hold(ledger_, partition));
  if (reasons.empty()) {
    warn_of_changes(name, partition);
  } else if (job_.partitions().guard() && !ledger_.open().accepted()) {
    return reasons;
  } else {
    log_warning("partition {} is trained, as the job asks, though {}", name, reasons);
  }
  const bool is_untrained =
      ledger_.trained() == 0 && !job_.has_warm_start() && !job_.paddle().has_params();
  if (is_untrained || ledger_.rebuilt()) forget_scores(partition);
  remember(ledger_, std::move(partition), !reasons.empty());
  return "";
}

void Screening::warn_of_changes(const std::string& name, const DataProfile& partition) const {
  // One partition does not show which values recur from one to the next.
  const bool knows_turnover =
      ledger_.recent_size() > 1 || std::ranges::any_of(ledger_.recent(), &DataProfile::inherited);
  for (const ColumnChange& change : find_changes(ledger_.profile(), partition, "training")) {
    if (change.is_of_categories && (knows_turnover || !change.looks_alike)) {
      log_warning("{}", warning_of("partition " + name, change));
    }
  }
}

}  // namespace lockstep
