#include "server/saved_job.h"

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/file.h"
#include "core/suggest.h"
#include "core/version.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The release follows.
constexpr std::string_view kHeading = "# The job as resolved by Lockstep ";

// While a finished job is run again, this folder keeps its job.pbtxt and report.json.
constexpr const char* kFinishedFolder = "/.finished";

bool holds_model(const std::string& folder) {
  std::error_code error;
  return fs::exists(folder + "/model.safetensors", error);
}

// Damaged ones and users' archives count too.
bool holds_checkpoints(const std::string& folder) {
  std::error_code error;
  return fs::directory_iterator(folder + "/checkpoints", error) != fs::directory_iterator();
}

// Without the fields that may change between one run of a job and the next.
Job identity_of(Job job) {
  job.clear_epochs();
  job.clear_strategy();
  job.clear_checkpoint();
  job.clear_recovery();
  job.clear_debug();
  job.clear_metrics();
  if (job.has_paddle()) job.mutable_paddle()->clear_program_checksum();
  // A bad row must not be the end of a job.
  job.mutable_data()->clear_max_bad_rows();
  if (job.data().csv().quotes()) job.mutable_data()->mutable_csv()->clear_quotes();
  if (!job.has_early_stopping()) {
    job.clear_evaluation();
    job.mutable_data()->clear_eval();
  }
  if (job.has_partitions()) {
    Partitions& partitions = *job.mutable_partitions();
    partitions.clear_last();
    partitions.clear_done_marker();
    partitions.clear_poll_seconds();
    partitions.clear_grace_seconds();
    partitions.clear_late_limit();
    partitions.clear_timeout_seconds();
    partitions.clear_base_every();
    partitions.clear_keep_bases();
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

// Empty if `job` continues `saved`.
std::string difference(const Job& saved, const Job& job, bool finished) {
  const Job first = identity_of(saved);
  const Job second = identity_of(job);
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
  return lines.substr(0, lines.find('\n'));
}

// Empty if none was modified after `than`.
std::string first_newer(const google::protobuf::RepeatedPtrField<std::string>& files,
                        const std::string& than) {
  std::error_code error;
  const fs::file_time_type then = fs::last_write_time(than, error);
  if (error) return "";
  for (const std::string& file : files) {
    if (fs::is_regular_file(file, error) && fs::last_write_time(file, error) > then) return file;
  }
  return "";
}

// A message, if one is newer than the folder's `record`.
std::string changed_training_file(const Job& job, const std::string& folder, const char* record) {
  const std::string file = first_newer(job.data().train(), folder + record);
  if (file.empty()) return "";
  return fmt::format(
      "{} has changed since the model in {} was trained; to train on it as it is now, choose "
      "another --output",
      file, folder);
}

Job parse_saved(const std::string& text, const std::string& path) {
  Job saved;
  if (google::protobuf::TextFormat::ParseFromString(text, &saved)) return saved;
  const std::string release = text.substr(kHeading.size(), text.find('\n') - kHeading.size());
  if (release == version()) throw InputError("{} is damaged; choose another --output", path);
  throw InputError(
      "{} is from Lockstep {}, and Lockstep {} cannot read it; upgrade to that newer release", path,
      quote(release), version());
}

}  // namespace

bool holds_checkpoint_to_resume(const std::string& folder) {
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder + "/checkpoints", error)) {
    if (entry.path().filename().string().starts_with("step-") && entry.is_directory(error))
      return true;
  }
  return false;
}

std::optional<std::string> report_of_success(const std::string& folder) {
  std::optional<std::string> report = read_small_file(folder + "/report.json");
  if (!report || !holds_model(folder)) return std::nullopt;
  const auto parsed = nlohmann::json::parse(*report, nullptr, false);
  if (!parsed.contains("state") || parsed["state"] != "SUCCEEDED") return std::nullopt;
  return report;
}

std::optional<std::string> finished_report(const Job& job, const std::string& folder) {
  const std::string path = folder + "/job.pbtxt";
  // Read before the report, which save_job() removes before it writes this.
  const std::optional<std::string> text = read_small_file(path);
  if (text && !text->starts_with(kHeading)) {
    throw InputError(
        "{} is not a job that a run saved, and this run would replace it; choose "
        "another --output",
        path);
  }
  for (const char* name : {"/report.json", "/metrics.jsonl"}) {
    if (text || !fs::exists(folder + name) || fs::exists(path)) continue;
    throw InputError(
        "{}{} is not from a run, and this run would replace it; choose another --output", folder,
        name);
  }
  if (!holds_model(folder) && !holds_checkpoints(folder)) return std::nullopt;

  if (!text)
    throw InputError("{} holds results, but no job.pbtxt; choose another --output", folder);
  const Job saved = parse_saved(*text, path);
  std::optional<std::string> report = report_of_success(folder);
  if (const std::string changed = difference(saved, job, report.has_value()); !changed.empty()) {
    // Means, deviations and boundaries that were measured on a file change with it.
    const std::string stale = changed_training_file(saved, folder, "/job.pbtxt");
    if (!stale.empty() && std::ranges::equal(job.data().train(), saved.data().train())) {
      throw InputError("{}", stale);
    }
    throw InputError("{} holds another job ({}); choose another --output, or remove that folder",
                     folder, changed);
  }
  if (!report) return std::nullopt;
  const bool trains_on =
      job.epochs() > saved.epochs() || job.partitions().last() != saved.partitions().last();
  if (!trains_on && std::ranges::equal(job.data().eval(), saved.data().eval())) return report;
  if (!trains_on && !holds_checkpoint_to_resume(folder)) {
    throw InputError(
        "{} holds this job with another data.eval, and no checkpoint to go on from; use `lockstep "
        "eval` to score other rows with its model",
        folder);
  }
  // The resume would fail too, but only once the report was gone.
  if (const std::string stale = changed_training_file(job, folder, "/report.json");
      !stale.empty()) {
    throw InputError("{}", stale);
  }
  return std::nullopt;
}

std::string staleness(const Job& job, const std::string& folder) {
  std::string message = changed_training_file(job, folder, "/report.json");
  if (!message.empty()) return message;
  const std::string file = first_newer(job.data().eval(), folder + "/report.json");
  if (file.empty()) return "";
  return fmt::format(
      "{} has changed since the report in {} was written; `lockstep eval` scores it as it is now",
      file, folder);
}

void save_job(const Job& job, const std::string& folder) {
  const std::string kept = folder + kFinishedFolder;
  // A run that was killed may have left it, after training on.
  forget_finished_job(folder);
  if (report_of_success(folder)) {
    fs::create_directory(kept);
    replace_file(kept + "/job.pbtxt", read_small_file(folder + "/job.pbtxt").value_or(""));
    fs::rename(folder + "/report.json", kept + "/report.json");
  }
  fs::remove(folder + "/report.json");
  std::string text;
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  printer.PrintToString(job, &text);
  replace_file(folder + "/job.pbtxt", fmt::format("{}{}\n{}", kHeading, version(), text));
}

void restore_finished_job(const std::string& folder, int64_t step) {
  const std::string kept = folder + kFinishedFolder;
  const auto report =
      nlohmann::json::parse(read_small_file(kept + "/report.json").value_or(""), nullptr, false);
  if (!report.contains("steps") || report["steps"] < step || report_of_success(folder)) return;
  // The job first: without a report it is only run again.
  fs::rename(kept + "/job.pbtxt", folder + "/job.pbtxt");
  fs::rename(kept + "/report.json", folder + "/report.json");
}

void forget_finished_job(const std::string& folder) { fs::remove_all(folder + kFinishedFolder); }

}  // namespace lockstep
