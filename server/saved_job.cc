#include "server/saved_job.h"

#include <google/protobuf/text_format.h>

#include <filesystem>

#include "base/error.h"
#include "base/storage.h"
#include "base/version.h"
#include "job/live_changes.h"
#include "proto/job.pb.h"
#include "server/job_identity.h"
#include "store/checkpoints/checkpoint_folder.h"
#include "store/checkpoints/recorded_files.h"
#include "store/report.h"
#include "store/versions.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The release follows.
constexpr std::string_view kHeading = "# The job as resolved by Lockstep ";

Job parse_saved(const std::string& text, const std::string& path) {
  Job saved;
  if (google::protobuf::TextFormat::ParseFromString(text, &saved)) return saved;
  const std::string release = text.substr(kHeading.size(), text.find('\n') - kHeading.size());
  if (release == version()) throw InputError("{} is damaged; choose another --output", path);
  throw InputError(
      "{} is from Lockstep {}, and Lockstep {} cannot read it; upgrade to that newer release", path,
      quote(release), version());
}

void write_text(const std::string& path, const std::string& text) {
  is_object_path(path) ? put_object(path, text) : replace_file(path, text);
}

void keep_job_of_model(const Job& job, const OutputFolder& folder) {
  const std::string path = folder.job_of_model();
  const std::optional<std::string> text = read_small_file(path);
  if (!text || path == folder.earlier_job()) return;
  if (!has_same_structure(parse_saved(*text, path), job)) write_text(folder.earlier_job(), *text);
}

// The one that the folder's results are of. A job may take back a change that it has not trained
// with yet.
Job job_to_continue(const std::string& text, const Job& job, const OutputFolder& folder) {
  if (const std::optional<std::string> earlier = read_small_file(folder.earlier_job())) {
    Job before = parse_saved(*earlier, folder.earlier_job());
    if (has_same_structure(before, job)) return before;
  }
  return parse_saved(text, folder.job());
}

void require_own_store(const Job& job, const OutputFolder& output) {
  const OutputFolder store(job.store());
  const std::optional<std::string> text = read_small_file(store.job());
  const bool holds_results = store.holds_results() || is_present(store.published());
  if (text ? !text->starts_with(kHeading) : holds_results) {
    throw InputError("{} holds files that are not from a run; choose another `store`",
                     store.path());
  }
  // A job that has saved nothing may still change.
  if (!text || !holds_results) return;
  const std::vector<FolderEntry> claims = list_folder(store.checkpoints());
  if (claims.empty() || claims.back().name.starts_with("step-")) {
    throw InputError(
        "{} is a copy of an output folder, which a job cannot resume from. Use it as a "
        "`warm_start`, and choose another `store`",
        store.path());
  }
  require_same_job(job_to_continue(*text, job, store), job, output, false, true);
}

Job job_saved_in(const OutputFolder& folder) {
  return parse_saved(read_small_file(folder.job()).value_or(std::string(kHeading)), folder.job());
}

}  // namespace

bool holds_checkpoint_to_resume(const OutputFolder& folder) {
  return !checkpoint_names(folder).empty();
}

std::optional<std::string> report_of_success(const OutputFolder& folder) {
  const std::optional<Report> report = read_report(folder);
  if (!report || report->state != Report::kSucceeded || !folder.holds_model()) return std::nullopt;
  return read_small_file(folder.report());
}

std::optional<std::string> finished_report(const Job& job, const OutputFolder& folder) {
  const std::string path = folder.job();
  // Read before the report, which save_job() removes before it writes this.
  const std::optional<std::string> text = read_small_file(path);
  if (text && !text->starts_with(kHeading)) {
    throw InputError(
        "{} is not a job that a run saved, and this run would replace it; choose "
        "another --output",
        path);
  }
  for (const std::string& file : {folder.report(), folder.metrics()}) {
    if (text || !fs::exists(file) || fs::exists(path)) continue;
    throw InputError("{} is not from a run, and this run would replace it; choose another --output",
                     file);
  }
  if (!job.store().empty()) require_own_store(job, folder);
  if (!folder.holds_results()) return std::nullopt;

  if (!text)
    throw InputError("{} holds results, but no job.pbtxt; choose another --output", folder.path());
  const Job saved = job_to_continue(*text, job, folder);
  std::optional<std::string> report = report_of_success(folder);
  const bool same_eval = require_same_job(saved, job, folder, report.has_value());
  if (!report) return std::nullopt;
  const bool resumes = holds_checkpoint_to_resume(folder);
  // Only its trainers can tell whether a partition has come late, or been accepted.
  const bool trains_on = job.epochs() > saved.epochs() || (job.has_partitions() && resumes) ||
                         job.partitions().last() != saved.partitions().last();
  const bool is_stored = job.store().empty() || OutputFolder(job.store()).holds_model();
  if (!trains_on && same_eval && is_stored) return report;
  if (!trains_on && same_eval && !resumes) {
    throw InputError(
        "{} holds this job, finished, but no checkpoint from which to fill its `store`",
        folder.path());
  }
  if (!trains_on && !resumes) {
    throw InputError(
        "{} holds this job with another data.eval, or other rows in it, and no checkpoint to go on "
        "from; use `lockstep eval` to score other rows with its model",
        folder.path());
  }
  return std::nullopt;
}

std::string staleness(const Job& job, const OutputFolder& folder) {
  const int64_t reported = status_of(folder.report()).modified_ns;
  const bool has_hashes = is_present(folder.fingerprints());
  for (const auto* list : {&job.data().train(), &job.data().eval()}) {
    const std::vector<std::string> files(list->begin(), list->end());
    const int64_t hashed = has_hashes ? max_read_for(files) : 0;
    for (const std::string& file : files) {
      const PathStatus status = status_of(file);
      if (status.bytes <= hashed || status.modified_ns <= reported) continue;
      return format_message(
          "{} is newer than the report in {}, and not all of its contents could be compared; if "
          "its rows have changed, choose another --output",
          file, folder.path());
    }
  }
  return "";
}

void save_job(const Job& job, const OutputFolder& folder) {
  const OutputFolder kept = folder.finished();
  // A run that was killed may have left it, after training on.
  forget_finished_job(folder);
  if (report_of_success(folder)) {
    fs::create_directory(kept.path());
    replace_file(kept.job(), read_small_file(folder.job()).value_or(""));
    fs::rename(folder.report(), kept.report());
  }
  fs::remove(folder.report());
  if (job.has_partitions() && has_model(folder.model())) keep_job_of_model(job, folder);
  std::string text;
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  printer.PrintToString(job, &text);
  replace_file(folder.job(), fmt::format("{}{}\n{}", kHeading, version(), text));
}

void require_own_store(const OutputFolder& output) {
  require_own_store(job_saved_in(output), output);
}

void save_job_in_store(const OutputFolder& output) {
  const Job job = job_saved_in(output);
  const OutputFolder store(job.store());
  if (const std::optional<std::string> earlier = read_small_file(output.earlier_job())) {
    write_text(store.earlier_job(), *earlier);
  } else if (job.has_partitions() && has_model(store.model())) {
    keep_job_of_model(job, store);
  }
  write_text(store.job(), read_small_file(output.job()).value());
}

void restore_finished_job(const OutputFolder& folder, int64_t step) {
  const OutputFolder kept = folder.finished();
  const std::optional<Report> report = read_report(kept);
  if (!report || report->steps < step || report_of_success(folder)) return;
  // The job first: without a report it is only run again.
  fs::rename(kept.job(), folder.job());
  fs::rename(kept.report(), folder.report());
}

void forget_finished_job(const OutputFolder& folder) { fs::remove_all(folder.finished().path()); }

}  // namespace lockstep
