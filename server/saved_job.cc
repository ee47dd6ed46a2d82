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
  // A bad row must not be the end of a job.
  job.mutable_data()->clear_max_bad_rows();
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
  if (!holds_results(folder)) return std::nullopt;

  if (!text)
    throw InputError("{} holds results, but no job.pbtxt; choose another --output", folder);
  const Job saved = parse_saved(*text, path);
  if (const std::string changed = difference(saved, job); !changed.empty()) {
    throw InputError("{} holds another job ({}); choose another --output, or remove that folder",
                     folder, changed);
  }
  std::optional<std::string> report = read_small_file(folder + "/report.json");
  if (!report || !fs::exists(folder + "/model.safetensors")) return std::nullopt;
  const auto parsed = nlohmann::json::parse(*report, nullptr, false);
  if (!parsed.contains("state") || parsed["state"] != "SUCCEEDED") return std::nullopt;
  const bool goes_further = job.epochs() > saved.epochs() ||
                            job.partitions().last() != saved.partitions().last() ||
                            !std::ranges::equal(job.data().eval(), saved.data().eval());
  if (!goes_further) return report;
  // The resume would fail too, but only once the report was gone.
  if (const std::string stale = staleness(job, folder); !stale.empty()) {
    throw InputError("{}", stale);
  }
  return std::nullopt;
}

std::string staleness(const Job& job, const std::string& folder) {
  std::error_code error;
  const fs::file_time_type finished = fs::last_write_time(folder + "/report.json", error);
  if (error) return "";
  for (const std::string& file : job.data().train()) {
    if (!fs::is_regular_file(file, error) || fs::last_write_time(file, error) <= finished) continue;
    return fmt::format(
        "{} has changed since the model in {} was trained; to train on it as it is now, choose "
        "another --output",
        file, folder);
  }
  return "";
}

void save_job(const Job& job, const std::string& folder) {
  fs::remove(folder + "/report.json");
  std::string text;
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  printer.PrintToString(job, &text);
  replace_file(folder + "/job.pbtxt", fmt::format("{}{}\n{}", kHeading, version(), text));
}

}  // namespace lockstep
