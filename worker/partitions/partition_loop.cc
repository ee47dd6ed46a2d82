#include "worker/partitions/partition_loop.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "core/error.h"
#include "core/log.h"
#include "core/suggest.h"
#include "proto/job.pb.h"
#include "worker/metrics/json_text.h"
#include "worker/partitions/ledger.h"
#include "worker/partitions/partition_folder.h"
#include "worker/partitions/publisher.h"
#include "worker/rank_io.h"
#include "worker/training_run.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Action = Choice::Action;

constexpr const char* kLedgerFileName = "partitions.jsonl";
// Waiting ranks meet this often, to answer requests.
constexpr std::chrono::duration<double> kMeetingInterval{0.2};

// What a rank says at a meeting: one of these, and then any details.
enum Word : char {
  kNothing = '-',
  kStop = 's',
  // From rank 0. The last two are followed by its ledger.
  kCheckpoint = 'c',
  kTrain = 't',
  kFinish = 'f',
};

// No time zone is a day ahead.
int64_t minute_of_tomorrow() {
  const auto time = std::chrono::system_clock::now() + std::chrono::hours(24);
  return std::chrono::floor<std::chrono::minutes>(time.time_since_epoch()).count();
}

// Rank 0 alone looks at the folder and decides, and the others take its ledger.
class PartitionLoop {
 public:
  PartitionLoop(const Job& job, const RankContext& context, State& state, TrainingRun& training)
      : job_(job),
        options_(job.partitions()),
        context_(context),
        state_(state),
        training_(training),
        ledger_(training.ledger()),
        schedule_(schedule_of(options_)),
        folder_(options_) {}

  void run() {
    if (!is_sound(ledger_, schedule_)) {
      throw InputError(
          "the ledger in the newest checkpoint of {} does not fit this job's partitions; train "
          "into a new --output",
          context_.output.string());
    }
    if (leads(context_)) require_heir_of_published();
    if (ledger_.has_open()) {
      await_files();
      train_open_partition(true);
    } else {
      // The generation before may have ended between its checkpoint and publishing.
      publish();
    }
    while (await_partition()) {
      await_files();
      evaluate_open_partition();
      train_open_partition(false);
    }
  }

 private:
  std::string name_of(int64_t minute) const { return folder_.calendar().name_of(minute); }

  // Servers would take a model that began again from its first weights for the next version.
  void require_heir_of_published() const {
    const fs::path published = context_.output / kPublishedFolderName;
    if (ledger_.trained() > 0 || ledger_.has_open() || list_versions(published).empty()) return;
    throw InputError(
        "{} has versions, but no checkpoint of their training is left. To go on from the newest, "
        "name {} as `warm_start`, set partitions.first, and train into a new --output. To start "
        "again, remove the versions",
        published.string(), context_.output.string());
  }

  int64_t step_before_open_partition() const {
    int64_t step = 0;
    for (const Ledger::Entry& entry : ledger_.entries()) step = std::max(step, entry.step());
    return step;
  }

  // Gives every rank's words.
  std::vector<std::string> meet(const std::string& words) {
    training_.enter(Phase::kWaiting);
    const bool stops = context_.supervision.stop_requested;
    std::vector<std::string> all = gather(context_, stops ? std::string{kStop} : words);
    // Whatever has been trained is in a checkpoint already.
    if (std::ranges::count(all, std::string{kStop}) > 0) throw Stopped();
    return all;
  }

  void pause() const {
    std::this_thread::sleep_for(
        std::min(kMeetingInterval, std::chrono::duration<double>(options_.poll_seconds())));
  }

  // Opens the next partition in the ledger. False if there is none left.
  bool await_partition() {
    waiting_since_ = Clock::now();
    looked_.reset();
    while (true) {
      const std::string words = meet(leads(context_) ? decide() : std::string{kNothing}).front();
      if (words[0] == kNothing) {
        pause();
        continue;
      }
      if (words[0] == kCheckpoint) {
        save();
        continue;
      }
      const int64_t missing_before = ledger_.missing();
      expect(ledger_.ParseFromString(words.substr(1)), "rank 0 sends a ledger");
      if (words[0] == kTrain) return true;
      if (ledger_.missing() != missing_before) {
        save();
        write_ledger();
      }
      return false;
    }
  }

  std::string decide() {
    const Supervision& supervision = context_.supervision;
    if (supervision.checkpoints_requested > supervision.checkpoints_served) return {kCheckpoint};
    if (looked_ && seconds_since(*looked_) < options_.poll_seconds()) return {kNothing};
    const PartitionFolder::Listing listing = folder_.list();
    schedule_.horizon = minute_of_tomorrow();
    const Choice choice =
        choose_partition(ledger_, schedule_, listing.minutes,
                         [&](int64_t minute) { return folder_.done_for(minute); });
    warn_of_passed_over(listing);
    if (choice.action == Action::kWait) {
      note_waiting(choice, listing);
      looked_ = Clock::now();
      return {kNothing};
    }
    Ledger next = ledger_;
    record_missing(next, schedule_, choice);
    if (choice.missing > 0) {
      log_warning(
          "partition {}{} missing; going on without", name_of(choice.first_missing),
          choice.missing > 1 ? fmt::format(" and the next {} are", choice.missing - 1) : " is");
    }
    if (choice.action == Action::kTrain) *next.mutable_open() = describe(choice.minute.value());
    return std::string{choice.action == Action::kTrain ? kTrain : kFinish} +
           next.SerializeAsString();
  }

  OpenPartition describe(int64_t minute) const {
    OpenPartition partition;
    partition.set_minute(minute);
    for (const std::string& file : folder_.files(minute)) {
      std::error_code found_by_the_feed;
      partition.add_files(file);
      partition.add_file_bytes(static_cast<int64_t>(fs::file_size(file, found_by_the_feed)));
    }
    return partition;
  }

  void note_waiting(const Choice& choice, const PartitionFolder::Listing& listing) const {
    const std::string awaited = choice.minute
                                    ? fmt::format("{}/{}/{}", options_.folder(),
                                                  name_of(*choice.minute), options_.done_marker())
                                    : fmt::format("a partition in {}", options_.folder());
    if (seconds_since(waiting_since_) > options_.timeout_seconds()) {
      throw RecurringError(
          "waited {:g} s for {} (partitions.timeout_seconds); running the job again goes on from "
          "there",
          options_.timeout_seconds(), awaited);
    }
    if (looked_) return;
    log_info("waiting for {}", awaited);
    if (listing.minutes.empty() && !listing.stray.empty()) {
      log_warning("nothing in {} fits partitions.pattern {}; it holds {}", options_.folder(),
                  quote(options_.pattern()), quote(listing.stray));
    }
  }

  void warn_of_passed_over(const PartitionFolder::Listing& listing) {
    for (const int64_t minute : listing.minutes) {
      if (!is_passed_over(ledger_, schedule_, minute) || warned_of_.contains(minute) ||
          !folder_.done_for(minute)) {
        continue;
      }
      warned_of_.insert(minute);
      log_warning(
          "partition {} is not trained: it came later than partitions.late_limit allows, or "
          "lies between the times of partitions.every_minutes",
          name_of(minute));
    }
  }

  // A file of the open partition that this host does not see as rank 0 did, or empty.
  std::string unseen_file() const {
    const OpenPartition& partition = ledger_.open();
    for (int i = 0; i < partition.files_size(); ++i) {
      if (context_.check_path) context_.check_path(partition.files(i));
      std::error_code error;
      const auto bytes = static_cast<int64_t>(fs::file_size(partition.files(i), error));
      if (bytes != partition.file_bytes(i)) return partition.files(i);
    }
    return "";
  }

  // A shared file system may show new files to some hosts later than to others.
  void await_files() {
    const Clock::time_point start = Clock::now();
    while (true) {
      const std::vector<std::string> all = meet(std::string{kNothing} + unseen_file());
      const auto behind =
          std::ranges::find_if(all, [](const std::string& words) { return words.size() > 1; });
      if (behind == all.end()) return;
      if (behind == all.begin()) {
        throw InputError(
            "{} has changed or gone since its partition was done; write {} only after the files. "
            "Put it back as it was or, to train the partition afresh, remove any checkpoints after "
            "step {} from {}",
            behind->substr(1), options_.done_marker(), step_before_open_partition(),
            (context_.output / "checkpoints").string());
      }
      if (seconds_since(start) > job_.recovery().wait_seconds()) {
        throw RecurringError(
            "rank {} has not seen {} as rank 0 does for {:g} s (recovery.wait_seconds); all "
            "hosts must share partitions.folder",
            behind - all.begin(), behind->substr(1), job_.recovery().wait_seconds());
      }
      pause();
    }
  }

  void evaluate_open_partition() {
    OpenPartition& partition = *ledger_.mutable_open();
    if (partition.files().empty()) return;
    const std::string name = name_of(partition.minute());
    std::string kind = name;
    std::ranges::replace(kind, '/', '-');
    const Statistics result =
        training_.evaluate({partition.files().begin(), partition.files().end()}, kind);
    if (result.rows() == 0 || !leads(context_)) return;
    partition.set_evaluation(to_json(result));
    log_info("partition {}, before training: {}", name, result.summary());
    training_.record(
        fmt::format(R"("partition": {}, "eval": {})", json_string(name), partition.evaluation()));
  }

  // The checkpoint comes first, so no restart can contradict what has been published.
  void train_open_partition(bool resumes) {
    RowCounts rows;
    if (!ledger_.open().files().empty()) {
      training_.open(ledger_.open(), resumes);
      rows = training_.train();
    }
    const std::string name = name_of(ledger_.open().minute());
    if (rows.trained == 0 && rows.rejected > 0) {
      log_warning("partition {} has only bad rows, and is passed as empty", name);
    } else if (rows.trained == 0) {
      log_info("partition {} is empty", name);
    }
    close_partition(ledger_, rows, training_.step());
    save();
    if (rows.trained > 0) {
      publish();
    } else {
      write_ledger();
    }
  }

  void save() {
    training_.enter(Phase::kSaving);
    // This kind is on the disk when it returns.
    training_.save(Checkpointer::Occasion::kStopping);
  }

  void publish() {
    if (ledger_.trained() > 0) {
      training_.enter(Phase::kSaving);
      const fs::path model = stage_model(context_, state_);
      if (leads(context_)) {
        publish_model(options_, context_, model,
                      {.number = ledger_.trained(),
                       .partition = name_of(ledger_.latest_minute()),
                       .step = training_.step()});
      }
    }
    write_ledger();
  }

  void write_ledger() const {
    if (!leads(context_)) return;
    replace_output(context_, kLedgerFileName, to_json_lines(ledger_, folder_.calendar()));
  }

  const Job& job_;
  const Partitions& options_;
  const RankContext& context_;
  State& state_;
  TrainingRun& training_;
  Ledger& ledger_;
  Schedule schedule_;
  PartitionFolder folder_;

  // For rank 0.
  Clock::time_point waiting_since_;
  std::optional<Clock::time_point> looked_;
  std::set<int64_t> warned_of_;
};

}  // namespace

void follow_partitions(const Job& job, const RankContext& context, State& state,
                       TrainingRun& training, Report& report) {
  PartitionLoop(job, context, state, training).run();
  const Ledger& ledger = training.ledger();
  if (ledger.trained() == 0) {
    throw InputError("no partition of {} up to {} has rows to train on; check partitions.last",
                     job.partitions().folder(), job.partitions().last());
  }
  report.rows = counts_of(ledger.rows());
  report.partitions = {ledger.trained(), ledger.empty(), ledger.missing(), ledger.late()};
}

}  // namespace lockstep
