#include "server/job_identity.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "job/filter_scripts.h"
#include "job/live_changes.h"
#include "job/moved_paths.h"
#include "job/torch_graph.h"
#include "proto/job.pb.h"
#include "store/checkpoints/recorded_files.h"

namespace lockstep {
namespace {

using Paths = google::protobuf::RepeatedPtrField<std::string>;

// Without the fields that may change between one run of a job and the next.
Job identity_of(Job job) {
  job.clear_epochs();
  job.clear_strategy();
  job.clear_checkpoint();
  job.clear_store();
  job.clear_recovery();
  job.clear_debug();
  job.clear_metrics();
  if (job.has_paddle()) job.mutable_paddle()->clear_program_checksum();
  if (job.has_torch()) *job.mutable_torch() = torch_identity(job.torch());
  job.mutable_data()->clear_cache();
  job.mutable_data()->clear_read_timeout_seconds();
  // A bad row must not be the end of a job.
  job.mutable_data()->clear_max_bad_rows();
  if (job.data().csv().quotes()) job.mutable_data()->mutable_csv()->clear_quotes();
  if (!job.has_early_stopping()) {
    job.clear_evaluation();
    job.mutable_data()->clear_eval();
    job.mutable_data()->clear_validation();
  }
  if (job.has_partitions()) {
    const Partitions all = std::exchange(*job.mutable_partitions(), {});
    Partitions& kept = *job.mutable_partitions();
    kept.set_folder(all.folder());
    kept.set_pattern(all.pattern());
    kept.set_every_minutes(all.every_minutes());
    kept.set_first(all.first());
    return without_tuning(std::move(job));
  }
  return job;
}

std::string differing_fields(const Job& before, const Job& now) {
  std::string lines;
  // It writes as it ends.
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&lines);
    differencer.Compare(before, now);
  }
  return lines;
}

// Early stopping decides what counts of these, and a warm start or a program fills in `data`.
Job without_consequences(Job job) {
  job.clear_data();
  job.clear_evaluation();
  return job;
}

// A job that stopped at text which is not UTF-8 goes on once it names the encoding. One that
// release 0.1.0 began may name those that it read without being told.
bool may_name_encoding(const Job& saved, const Job& job, bool finished) {
  if (saved.data().has_encoding() || !job.data().has_encoding()) return false;
  if (saved.data().has_rules()) return !finished;
  const auto names = [&](const char* part) {
    return strcasestr(job.data().encoding().c_str(), part) != nullptr;
  };
  return names("1252") || names("UTF");
}

// Empty if `job` continues `saved`.
std::string difference(const Job& saved, const Job& job, bool finished) {
  Job first = identity_of(saved);
  if (may_name_encoding(saved, job, finished)) {
    first.mutable_data()->set_encoding(job.data().encoding());
  }
  Job second = identity_of(job);
  const bool is_restructured =
      job.has_partitions() &&
      differing_fields(without_structure(first), without_structure(second)).empty();
  if (is_restructured && job.warm_start_partial()) second = first;
  std::string lines = differing_fields(without_consequences(first), without_consequences(second));
  if (lines.empty()) lines = differing_fields(first, second);
  // A client of the gRPC interface need not state one.
  const std::string& before = saved.paddle().program_checksum();
  const std::string& now = job.paddle().program_checksum();
  if (lines.empty() && !before.empty() && !now.empty() && before != now) {
    return fmt::format("{} or a file exported with it has changed", job.paddle().main_program());
  }
  // Otherwise the trainers refuse a checkpoint that is past the epochs.
  if (lines.empty() && job.epochs() < saved.epochs() && (finished || job.has_partitions())) {
    return fmt::format("modified: epochs: {} -> {}", saved.epochs(), job.epochs());
  }
  const bool has_cure =
      is_restructured && !lines.empty() && !lines.starts_with("modified: warm_start");
  return lines.substr(0, lines.find('\n')) +
         (has_cure ? "; with warm_start_partial: true, an hourly job may change that" : "");
}

// One of the job's lists of files, against what the folder has recorded of it.
class FileCheck {
 public:
  FileCheck(const Paths& now, const FileList* recorded, bool sizes_only) : now_(now) {
    if (recorded == nullptr || std::ssize(*recorded) != now.size()) return;
    FileList found = fingerprints_of(std::vector<std::string>(now.begin(), now.end()));
    for (Fingerprint& file : found) file.hash = sizes_only ? 0 : file.hash;
    changed_ = first_difference(*recorded, found);
    same_contents_ = !changed_ && !sizes_only;
  }

  // Null if none is known to differ.
  const std::string* changed() const {
    return changed_ ? &now_[static_cast<int>(*changed_)] : nullptr;
  }

  // Gives the saved job's list the present paths, if they name the same files.
  void follow(Paths& saved, const std::string& output) const {
    const auto moved = [&](const std::string& before, const std::string& now) {
      return moved_with(output, before, now);
    };
    if (same_contents_ || std::ranges::equal(saved, now_, moved)) saved = now_;
  }

 private:
  const Paths& now_;
  std::optional<size_t> changed_;
  bool same_contents_ = false;
};

}  // namespace

bool require_same_job(Job saved, const Job& job, const OutputFolder& folder, bool finished,
                      bool is_stored) {
  // Otherwise the trainers compare the contents, when they resume.
  const bool compares = finished || !std::ranges::equal(saved.data().train(), job.data().train());
  const auto recorded = compares ? recorded_files(folder, finished) : std::nullopt;
  const FileCheck train(job.data().train(), recorded ? &recorded->train : nullptr,
                        recorded && recorded->sizes_only);
  const FileCheck eval(job.data().eval(), recorded && recorded->eval ? &*recorded->eval : nullptr,
                       false);
  Data& data = *saved.mutable_data();
  train.follow(*data.mutable_train(), folder.path());
  eval.follow(*data.mutable_eval(), folder.path());
  if (data.validation_fraction() > 0) *data.mutable_eval() = data.train();
  follow_moved_paths(saved, job, folder.path());
  if (const std::string changed = difference(saved, job, finished); !changed.empty()) {
    throw InputError("{} holds another job ({}); choose another {}, or remove that folder",
                     is_stored ? job.store() : folder.path(), changed,
                     is_stored ? "`store`" : "--output");
  }
  if (train.changed() != nullptr) {
    throw InputError(
        "{} has changed since the model in {} was trained; to train on it as it is now, "
        "choose another --output",
        *train.changed(), folder.path());
  }
  if (recorded && recorded->scripts && !job.has_partitions() &&
      *recorded->scripts != script_fingerprints(job.data())) {
    throw InputError(
        "a file that data.pipe_command names has changed since the model in {} was trained; to "
        "train with it as it is now, choose another --output",
        folder.path());
  }
  return eval.changed() == nullptr && std::ranges::equal(job.data().eval(), data.eval());
}

}  // namespace lockstep
