#include "server/output_folder.h"

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "proto/control.pb.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeading = "# The job as Lockstep resolved it.\n";
constexpr std::string_view kStagingPrefix = ".generation-";

bool holds_results(const std::string& folder) {
  std::error_code error;
  return fs::exists(folder + "/model.safetensors", error) ||
         fs::directory_iterator(folder + "/checkpoints", error) != fs::directory_iterator();
}

// Without the fields that may change between one run of a job and the next.
Job identity_of(Job job) {
  job.clear_epochs();
  job.clear_strategy();
  job.clear_checkpoint();
  job.clear_recovery();
  job.clear_debug();
  job.clear_metrics();
  if (!job.has_early_stopping()) job.clear_evaluation();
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
    // A partition that fails the job must not be the end of it.
    job.mutable_data()->clear_max_bad_rows();
  }
  return job;
}

// Empty if `job` continues `saved`.
std::string difference(const Job& saved, const Job& job) {
  std::string lines;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&lines);
    differencer.Compare(identity_of(saved), identity_of(job));
  }
  if (lines.empty() && job.epochs() < saved.epochs()) {
    return fmt::format("modified: epochs: {} -> {}", saved.epochs(), job.epochs());
  }
  return lines.substr(0, lines.find('\n'));
}

}  // namespace

std::optional<std::string> finished_report(const Job& job, const std::string& folder) {
  const std::string path = folder + "/job.pbtxt";
  // Read before the report, which adopt() removes before it writes this.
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
  if (!holds_results(folder)) return std::nullopt;

  Job saved;
  if (!text || !google::protobuf::TextFormat::ParseFromString(*text, &saved)) {
    throw InputError("{} holds results, but no readable job.pbtxt; choose another --output",
                     folder);
  }
  if (const std::string changed = difference(saved, job); !changed.empty()) {
    throw InputError("{} holds another job ({}); choose another --output, or remove that folder",
                     folder, changed);
  }
  std::optional<std::string> report = read_small_file(folder + "/report.json");
  const bool goes_further =
      job.epochs() > saved.epochs() || job.partitions().last() != saved.partitions().last();
  if (goes_further || !report || !fs::exists(folder + "/model.safetensors")) {
    return std::nullopt;
  }
  const auto parsed = nlohmann::json::parse(*report, nullptr, false);
  if (!parsed.contains("state") || parsed["state"] != "SUCCEEDED") return std::nullopt;
  return report;
}

void make_folder(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot make the folder {}: {}", folder, error.message());
}

std::string staging_folder(const std::string& folder, uint64_t group) {
  return fmt::format("{}/{}{:016x}", folder, kStagingPrefix, group);
}

OutputFolder::OutputFolder(std::string path) : path_(std::move(path)) {
  make_folder(path_ + "/logs");
  lock_ = lock_file(path_ + "/.job.lock", Clock::now());
  if (!lock_) {
    throw InputError("another job is using {}; wait for it, or choose another --output", path_);
  }
}

void OutputFolder::adopt(const Job& job) {
  fs::remove(path_ + "/report.json");
  std::string text;
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  printer.PrintToString(job, &text);
  replace_file(path_ + "/job.pbtxt", std::string(kHeading) + text);
}

void OutputFolder::admit_only(uint64_t group) {
  const fs::path kept = group == 0 ? "" : staging_folder(path_, group);
  std::vector<fs::path> stale;
  for (const fs::path& entry : fs::directory_iterator(path_)) {
    if (entry.filename().string().starts_with(kStagingPrefix) && entry != kept) {
      stale.push_back(entry);
    }
  }
  for (const fs::path& entry : stale) {
    // The rename is the fence: it takes all of the old generation's paths away at once.
    const fs::path ended = entry.string() + "-ended";
    fs::rename(entry, ended);
    std::error_code still_written;
    fs::remove_all(ended, still_written);
  }
  if (group != 0) fs::create_directory(kept);
}

void OutputFolder::report_unfinished(const control::JobStatus& job) {
  const nlohmann::ordered_json report = {{"state", JobState_Name(job.state())},
                                         {"steps", job.step()},
                                         {"restarts", job.restarts()},
                                         {"checkpoint_step", job.checkpoint_step()},
                                         {"message", job.message()}};
  replace_file(path_ + "/report.json",
               report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

}  // namespace lockstep
