#include "worker/partitions/partition_loop.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/storage.h"
#include "job/folder_columns.h"
#include "proto/host.pb.h"
#include "proto/job.pb.h"
#include "runtime/state_files.h"
#include "store/checkpoints/output_store.h"
#include "store/data_profile.h"
#include "worker/partitions/grown_file.h"
#include "worker/partitions/guard.h"
#include "worker/partitions/partition_watch.h"
#include "worker/partitions/publisher.h"
#include "worker/partitions/screening.h"
#include "worker/partitions/task_profiles.h"
#include "worker/rank/outputs.h"
#include "worker/training/training_run.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Action = Choice::Action;
using host::Meeting;

// Waiting ranks meet this often, to answer requests.
constexpr std::chrono::duration<double> kMeetingInterval{0.2};

// Rank 0 alone looks at the folder, decides and keeps the ledger. The others follow its orders.
class PartitionLoop {
 public:
  PartitionLoop(const Job& job, const Program& program, const RankContext& context, State& state,
                TrainingRun& training)
      : job_(job),
        options_(job.partitions()),
        program_(program),
        context_(context),
        state_(state),
        training_(training),
        ledger_(training.ledger()),
        watch_(job, program.schema(), context, ledger_),
        screening_(job, program, context, ledger_),
        publisher_(options_, context) {}

  void run(Report& report) {
    if (context_.group.leads()) resume();
    if (ledger_.has_open()) {
      take_open_partition(true);
    } else {
      if (!training_.is_saved()) save();
      // The generation before may have ended between its checkpoint and publishing.
      if (ledger_.trained() > 0 && !ledger_.rebuilt()) publish();
      write_ledger();
    }
    while (await_partition()) take_open_partition(false);
    if (context_.group.leads()) conclude(report);
  }

 private:
  const PartitionCalendar& calendar() const { return watch_.folder().calendar(); }

  void resume() {
    if (!is_sound(ledger_, schedule_of(options_))) {
      throw InputError(
          "the ledger in the newest checkpoint of {} does not fit this job's partitions; train "
          "into a new --output",
          context_.output.path());
    }
    require_heir_of_published();
    is_unsaved_ = watch_.resume();
    screening_.prepare(watch_.folder());
    const std::string changed = watch_.changed_file();
    if (changed.empty()) return;
    // The checkpoint may be from before the partition.
    if (training_.distrust_snapshot()) throw_changed(changed);
    int64_t step = 0;
    for (const Ledger::Entry& entry : ledger_.entries()) step = std::max(step, entry.step());
    throw InputError(
        "{} has changed or gone since its partition was half trained. Put it back as it was or, to "
        "train the partition afresh, remove any checkpoints after step {} from {}",
        changed, step, context_.output.checkpoints());
  }

  // Servers would take a model that began again from its first weights for the next version.
  void require_heir_of_published() const {
    if (ledger_.trained() > 0 || ledger_.has_open()) return;
    const bool is_stored = context_.store != nullptr && context_.store->newest_version();
    const OutputFolder& folder = is_stored ? context_.store->folder() : context_.output;
    if (list_versions(folder.published()).empty()) return;
    throw InputError(
        "{} has versions, but no checkpoint of their training is left. To go on from the newest, "
        "name {} as `warm_start`, set partitions.first, and train into a new {}. To start "
        "again, remove the versions",
        folder.published(), folder.path(), is_stored ? "`store`" : "--output");
  }

  // Gives what every rank says.
  std::vector<Meeting> meet(Meeting own) {
    training_.enter(Phase::kWaiting);
    // Steps that only a snapshot holds are saved by the stop's vote, once training goes on.
    own.set_stop(context_.supervision.stop_requested && training_.is_saved());
    std::vector<Meeting> all = context_.group.gather(own);
    if (std::ranges::any_of(all, &Meeting::stop)) throw Stopped();
    return all;
  }

  void pause() const {
    std::this_thread::sleep_for(
        std::min(kMeetingInterval, std::chrono::duration<double>(options_.poll_seconds())));
  }

  // Opens the next partition in rank 0's ledger. False if there is none left.
  bool await_partition() {
    waiting_since_ = Clock::now();
    looked_.reset();
    awaited_.clear();
    while (true) {
      Meeting own;
      if (context_.group.leads()) own.set_order(decide());
      const Meeting::Order order = meet(own).front().order();
      if (order == Meeting::TRAIN || order == Meeting::FINISH) return order == Meeting::TRAIN;
      if (order == Meeting::CHECKPOINT) {
        save();
        write_ledger();
      } else {
        pause();
      }
    }
  }

  Meeting::Order decide() {
    const Supervision& supervision = context_.supervision;
    if (is_unsaved_ || supervision.checkpoints_requested > supervision.checkpoints_served) {
      return Meeting::CHECKPOINT;
    }
    if (looked_ && seconds_since(*looked_) < options_.poll_seconds()) return Meeting::WAIT;
    const int64_t missing_before = ledger_.missing();
    const PartitionWatch::Turn turn = watch_.look();
    if (turn.action == Action::kTrain) return Meeting::TRAIN;
    if (ledger_.missing() != missing_before) return Meeting::CHECKPOINT;
    if (watch_.take_news()) write_ledger();
    if (turn.is_sweeping) return Meeting::WAIT;
    // A job that is started again waits for one more partition, which may be good.
    if (turn.action == Action::kFinish || (has_held_ && !turn.is_settling)) require_no_decision();
    if (turn.action == Action::kFinish) return Meeting::FINISH;
    note_waiting(turn);
    return Meeting::WAIT;
  }

  void require_no_decision() const {
    if (options_.max_held() == 0 || ledger_.held_in_a_row() < options_.max_held()) return;
    const std::string request = decision_request(ledger_, calendar());
    if (!request.empty()) throw RecurringError("{}", request);
  }

  void note_waiting(const PartitionWatch::Turn& turn) {
    const double extra = turn.is_settling ? options_.settle_seconds() + options_.poll_seconds() : 0;
    if (seconds_since(waiting_since_) > options_.timeout_seconds() + extra) {
      throw RecurringError(
          "waited {:g} s for {} (partitions.timeout_seconds); running the job again goes on from "
          "there",
          options_.timeout_seconds(), turn.awaited);
    }
    if (std::exchange(awaited_, turn.awaited) != turn.awaited) log_info("waiting for {}", awaited_);
    looked_ = Clock::now();
  }

  // The open partition as it is read: a copy of its new rows stands for a file that has grown.
  OpenPartition rows_to_read() const {
    OpenPartition partition = ledger_.open();
    for (int i = 0; i < partition.trained_bytes_size(); ++i) {
      if (partition.trained_bytes(i) == 0) continue;
      const std::string file = partition.files(i);
      // Its rows keep the columns that its folders give them.
      fs::path copy = context_.staging.path();
      for (const fs::path& folder : fs::path("new-rows/" + column_folders_of(file)).parent_path()) {
        make_subfolder(copy /= folder);
      }
      copy /= fmt::format("{:016x}-{}", partition.stamp(), i);
      copy_later_rows(file, preamble_bytes(job_.data(), program_.schema(), file).value_or(0),
                      partition.trained_bytes(i), partition.file_bytes(i), copy,
                      chore_tick(context_));
      partition.set_files(i, copy);
      partition.set_file_bytes(i, static_cast<int64_t>(fs::file_size(copy)));
    }
    return partition;
  }

  // A file to read that this host does not see as rank 0 did, or empty.
  std::string unseen_file() const {
    for (int i = 0; i < reading_.files_size(); ++i) {
      if (context_.check_path) context_.check_path(reading_.files(i));
      const PathStatus status = status_of(reading_.files(i));
      if (status.kind != PathStatus::kFile || status.bytes != reading_.file_bytes(i))
        return reading_.files(i);
    }
    return "";
  }

  // A shared file system may show new files to some hosts later than to others.
  void await_files() {
    reading_ = context_.group.broadcast(context_.group.leads() ? rows_to_read() : OpenPartition());
    const Clock::time_point start = Clock::now();
    while (true) {
      Meeting own;
      if (const std::string file = unseen_file(); !file.empty()) own.set_unseen_file(file);
      const std::vector<Meeting> all = meet(own);
      const auto behind = std::ranges::find_if(all, &Meeting::has_unseen_file);
      if (behind == all.end()) return;
      if (behind == all.begin()) throw_changed(behind->unseen_file());
      if (seconds_since(start) > job_.recovery().wait_seconds()) {
        throw RecurringError(
            "rank {} has not seen {} as rank 0 does for {:g} s (recovery.wait_seconds); all "
            "hosts must share partitions.folder",
            behind - all.begin(), behind->unseen_file(), job_.recovery().wait_seconds());
      }
      pause();
    }
  }

  // The job restarts from its checkpoint, and waits for the partition to settle.
  [[noreturn]] void throw_changed(const std::string& file) const {
    throw RunError("{} changed while it was read; write {} only after the files", file,
                   options_.done_marker());
  }

  void require_same_files() const {
    if (const std::string file = unseen_file(); !file.empty()) throw_changed(file);
  }

  void take_open_partition(bool resumes) {
    await_files();
    try {
      if (resumes || screen_open_partition()) train_open_partition(resumes);
    } catch (const InputError&) {
      // A file that is still being copied may well end in half a row.
      const Clock::time_point start = Clock::now();
      const double seconds = watch_.seconds_until_quiet(reading_.minute());
      while (seconds_since(start) < seconds && unseen_file().empty()) {
        ++context_.supervision.chores_done;
        pause();
      }
      require_same_files();
      throw;
    }
  }

  // Evaluates it. False if the guard holds it.
  bool screen_open_partition() {
    if (reading_.files().empty()) return true;
    const std::string name = calendar().name_of(reading_.minute());
    const std::vector<std::string> files(reading_.files().begin(), reading_.files().end());
    std::string kind = name;
    std::ranges::replace(kind, '/', '-');
    // Its first files have a list of rejected rows already.
    const Ledger::Entry* entry =
        context_.group.leads() ? find_entry(ledger_, reading_.minute()) : nullptr;
    const bool has_list = entry != nullptr && entry->rows().rejected() > 0;
    kind += context_.group.broadcast(has_list ? fmt::format("-step-{}", training_.step()) : "");
    const Statistics result = training_.evaluate(files, kind);
    if (result.rows() == 0) return true;
    std::string reason;
    if (context_.group.leads()) {
      ledger_.mutable_open()->set_evaluation(json_text(result.values()));
      log_info("partition {}, before training: {}", name, result.summary());
      training_.record({.kind = "eval", .values = result.values(), .partition = name});
      reason = screening_.screen(name, files, result);
    }
    if (context_.group.broadcast(reason).empty()) return true;
    if (context_.group.leads()) hold(name, reason);
    save();
    write_ledger();
    return false;
  }

  void hold(const std::string& name, std::string reason) {
    const Ledger::Entry* entry = find_entry(ledger_, reading_.minute());
    if (entry != nullptr && entry->state() == Ledger::Entry::TRAINED) {
      reason = "in the files that came after it was trained, " + reason;
    }
    hold_partition(ledger_, reason, training_.step());
    remove_copies();
    has_held_ = true;
    log_warning(
        "partition {} is HELD, and is neither trained nor published: {}. Fix its files in place, "
        "or name it in partitions.accept",
        name, reason);
    if (needs_decision(ledger_)) log_warning("{}", decision_request(ledger_, calendar()));
  }

  // The checkpoint comes first, so no restart can contradict what has been published.
  void train_open_partition(bool resumes) {
    RowCounts rows;
    if (!reading_.files().empty()) {
      training_.open(reading_, resumes);
      // From here on the feed would notice.
      require_same_files();
      rows = training_.train();
    }
    if (context_.group.leads()) {
      const std::string name = calendar().name_of(reading_.minute());
      if (rows.trained == 0 && rows.rejected > 0) {
        log_warning("partition {} has only bad rows, and is passed as empty", name);
      } else if (rows.trained == 0) {
        log_info("partition {} is empty", name);
      }
      DataProfile scores;
      if (rows.trained > 0) add_tasks(training_.last_epoch(), scores);
      note_training(ledger_, scores);
      close_partition(ledger_, rows, training_.step());
    }
    save();
    if (rows.trained > 0) publish();
    if (context_.group.leads()) remove_copies();
    write_ledger();
  }

  void remove_copies() const {
    for (int i = 0; i < reading_.trained_bytes_size(); ++i) {
      std::error_code goes_with_the_generation;
      if (reading_.trained_bytes(i) > 0) fs::remove(reading_.files(i), goes_with_the_generation);
    }
  }

  void save() {
    training_.enter(Phase::kSaving);
    // This kind is on the disk when it returns.
    training_.save(Checkpointer::Occasion::kStopping);
    is_unsaved_ = false;
  }

  void publish() {
    training_.enter(Phase::kSaving);
    read_model(state_, context_.rules, chore_tick(context_), [&](const TensorFile& model) {
      publisher_.publish(model,
                         {.number = ledger_.trained(),
                          .partition = calendar().name_of(ledger_.latest_minute()),
                          .step = training_.step()},
                         profile_bytes(ledger_.profile()));
    });
  }

  void write_ledger() const {
    if (!context_.group.leads()) return;
    replace_output(context_, context_.output.ledger(),
                   to_json_lines(ledger_, watch_.skipped(), calendar()));
    ++context_.supervision.ledgers_written;
  }

  void conclude(Report& report) const {
    const int64_t held = std::ranges::count_if(ledger_.entries(), &Ledger::Entry::has_hold);
    if (ledger_.trained() == 0 && held > 0) {
      throw RecurringError("{}", decision_request(ledger_, calendar()));
    }
    if (ledger_.trained() == 0) {
      throw InputError("no partition of {} up to {} has rows to train on; check partitions.last",
                       options_.folder(), options_.last());
    }
    if (ledger_.rebuilt()) {
      throw InputError(
          "the job's inputs, layers or pretrained vectors have changed, but no partition up to {} "
          "is left to train them on, so its model stays as it was; raise partitions.last",
          options_.last());
    }
    if (needs_decision(ledger_)) {
      log_warning("{}", decision_request(ledger_, calendar()));
    } else if (held > 0) {
      log_warning("partitions that are HELD, and not in the model: {}; {} says why", held,
                  context_.output.ledger());
    }
    log_info("the job is finished; raise `partitions.last` to train on");
    report.rows = counts_of(ledger_.rows());
    report.partitions = Report::PartitionCounts{
        ledger_.trained(),           ledger_.empty(), ledger_.missing(), ledger_.late(), held,
        std::ssize(watch_.skipped())};
  }

  const Job& job_;
  const Partitions& options_;
  const Program& program_;
  const RankContext& context_;
  State& state_;
  TrainingRun& training_;
  // The other ranks' stays as the checkpoint had it.
  Ledger& ledger_;
  OpenPartition reading_;

  // For rank 0, but for the folder's names and times.
  PartitionWatch watch_;
  Screening screening_;
  Publisher publisher_;
  bool is_unsaved_ = false;
  bool has_held_ = false;
  Clock::time_point waiting_since_;
  std::optional<Clock::time_point> looked_;
  std::string awaited_;
};

}  // namespace

void follow_partitions(const Job& job, const Program& program, const RankContext& context,
                       State& state, TrainingRun& training, Report& report) {
  PartitionLoop(job, program, context, state, training).run(report);
}

}  // namespace lockstep
