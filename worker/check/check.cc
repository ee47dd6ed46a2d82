#include "worker/check/check.h"

#include <fmt/format.h>

#include <optional>
#include <set>

#include "base/error.h"
#include "compiler/program.h"
#include "data/feed/feed.h"
#include "data/formats/row_format.h"
#include "data/load_job.h"
#include "data/statistics.h"
#include "data/survey/column_summary.h"
#include "data/survey/spellings.h"
#include "job/schema.h"
#include "job/warm_start.h"
#include "proto/job.pb.h"
#include "runtime/job_setup.h"
#include "runtime/state_files.h"
#include "store/data_profile.h"
#include "store/stored_format.h"
#include "store/versions.h"
#include "worker/columns/warnings.h"
#include "worker/metrics/label_check.h"
#include "worker/partitions/partition_folder.h"
#include "worker/training/pretrained.h"

namespace lockstep {
namespace {

constexpr int64_t kBatchRows = 256;
// Fewer may all be positive by chance.
constexpr int64_t kRowsToJudgeLabels = 10;
constexpr size_t kBadRowsListed = 100;
// So that one broken file does not hide the others.
constexpr size_t kBadRowsListedOfEveryFile = 3;

// One list of files: the training or the evaluation ones.
class FileCheck {
 public:
  // `schema` must outlive it.
  FileCheck(const Data& data, const BatchSchema& schema)
      : data_(data), max_bad_rows_(data.max_bad_rows()), schema_(schema), columns_(data, schema) {
    data_.set_max_bad_rows(INT64_MAX);
    data_.clear_cache();
    data_.clear_validation_fraction();
    data_.clear_train();
    data_.clear_eval();
  }

  void read(const std::string& path) {
    ++files_;
    size_t bad_in_file = 0;
    FeedOptions options = {
        .files = {path}, .schema = schema_, .batch_size = kBatchRows, .held_batches = 1};
    options.on_rejected = [&](const RejectedRow& row) {
      ++bad_rows_;
      if (++bad_in_file > kBadRowsListedOfEveryFile && listed_.size() >= kBadRowsListed) return;
      listed_.push_back(format_message("{}: {}.", row.place, row.reason));
    };
    try {
      Feed feed(data_, options);
      for (Batch batch = feed.next(); batch.rows > 0; batch = feed.next()) {
        columns_.add(batch, feed.layout());
        feed.commit();
      }
      for (const std::string& label : feed.label_values()) {
        if (labels_.size() < kMaxLabelValues) labels_.insert(label);
      }
    } catch (const Error& error) {
      if (error.status() == ExitStatus::kBug) throw;
      failures_.emplace_back(error.what());
    }
  }

  void report(std::string_view list, CheckReport& report) const {
    report.summary +=
        fmt::format("{}: {} rows and {} bad rows in {} file{}\n{}", list, columns_.rows(),
                    bad_rows_, files_, files_ == 1 ? "" : "s", columns_.table());
    if (!labels_.empty()) {
      std::set<std::string> quoted;
      for (const std::string& label : labels_) quoted.insert(quote(label));
      report.summary += fmt::format("  label values: {}\n", fmt::join(quoted, ", "));
    }
    for (const std::string& doubt : columns_.doubts()) {
      report.warnings.push_back(fmt::format("{}: {}", list, doubt));
    }
    const bool too_many = bad_rows_ > max_bad_rows_;
    std::vector<std::string>& findings = too_many ? report.problems : report.warnings;
    findings.insert(findings.end(), listed_.begin(), listed_.end());
    if (too_many || bad_rows_ > std::ssize(listed_)) {
      findings.push_back(
          fmt::format("{}: bad rows: {} ({} listed above), and data.max_bad_rows is {}.", list,
                      bad_rows_, listed_.size(), max_bad_rows_));
    }
    report.problems.insert(report.problems.end(), failures_.begin(), failures_.end());
    if (columns_.rows() == 0 && failures_.empty() && !too_many) {
      report.problems.push_back(fmt::format("{}: the files hold no rows.", list));
    }
  }

  void report_label_faults(CheckReport& report) const {
    for (size_t i = 0; i < schema_.dense.size() && columns_.rows() >= kRowsToJudgeLabels; ++i) {
      if (!schema_.dense[i].is_label) continue;
      const std::optional<std::string> fault = label_fault(
          data_, schema_.dense[i].name, columns_.mean(i), {labels_.begin(), labels_.end()});
      if (fault) report.problems.push_back(*fault);
    }
  }

 private:
  Data data_;
  int64_t max_bad_rows_;
  const BatchSchema& schema_;
  ColumnSummary columns_;
  int64_t files_ = 0;
  int64_t bad_rows_ = 0;
  std::vector<std::string> listed_;
  std::vector<std::string> failures_;
  std::set<std::string> labels_;
};

void check_warm_start(const Job& job, const Plan& plan, CheckReport& report) try {
  if (!job.has_warm_start()) return;
  const std::string model = model_file_at(job.warm_start());
  if (job.warm_start_partial() || !job.pretrained().empty()) {
    metadata_of_model(model);
  } else {
    require_model_fits(plan, *open_newest_model(model));
  }
} catch (const InputError& error) {
  report.problems.push_back(fmt::format("warm_start: {}", error.what()));
}

void check_pretrained(const Job& job, const Program& program, CheckReport& report) {
  for (const Pretrained& entry : job.pretrained()) {
    report.summary += PretrainedTable(job, program, entry, {}).summary() + ".\n";
  }
}

// Nothing if the job does not say what its rows hold.
std::optional<BatchSchema> check_program(const Job& job, bool has_begun, CheckReport& report) {
  std::optional<BatchSchema> schema;
  if (!job.has_paddle() && !job.has_torch()) schema = schema_from_job(job);
  if (!report.problems.empty() && schema) return schema;
  try {
    const JobSetup setup(job, DeviceKind::kCpu);
    const Program& program = setup.program();
    schema = program.schema();
    report.warnings = setup.warnings();
    program.saved_values();
    const CompileOptions options = setup.step_loop_options(Mode::kTrain).compile;
    const Plan plan = compile_step(program, Mode::kTrain, options);
    if (!has_begun) check_warm_start(job, plan, report);
    check_pretrained(job, program, report);
    if (!job.data().eval().empty() || job.has_partitions()) program.require_evaluable();
  } catch (const InputError& error) {
    report.problems.emplace_back(error.what());
  }
  return schema;
}

void check_spellings(const Job& job, CheckReport& report) try {
  require_one_spelling(job);
} catch (const InputError& error) {
  report.problems.emplace_back(error.what());
}

void add_done_partitions(Job& job, CheckReport& report) {
  try {
    for (std::string& file : done_partition_files(job.partitions())) {
      job.mutable_data()->add_train(std::move(file));
    }
    if (job.data().train().empty()) report.warnings.emplace_back("no partition has rows yet.");
  } catch (const InputError& error) {
    report.problems.emplace_back(error.what());
  }
}

// Returns the lines for the summary.
std::string check_statistics(Job& job, CheckReport& report) {
  if (!lacks_statistics(job.data())) return "";
  if (job.has_partitions() && !job.has_warm_start()) {
    report.problems.emplace_back(
        "a job that follows partitions must give its mean and stddev, or boundaries.");
  }
  try {
    if (job.has_warm_start() || !job.data().train().empty()) fill_statistics(job);
  } catch (const Error& error) {
    if (error.status() == ExitStatus::kBug) throw;
    report.problems.emplace_back(error.what());
  }
  return lacks_statistics(job.data()) ? "" : "statistics:\n" + statistics_text(job.data());
}

void compare_columns(const Job& job, const BatchSchema& schema, CheckReport& report) {
  const Data& data = job.data();
  const auto add = [&](const std::vector<std::string>& warnings) {
    report.warnings.insert(report.warnings.end(), warnings.begin(), warnings.end());
  };
  const std::vector<std::string> train(data.train().begin(), data.train().end());
  add(compare_with_each_other(data, schema, train));
  const DataProfile inherited =
      job.has_warm_start() ? profile_of_model(job.warm_start()) : DataProfile();
  add(compare_files(inherited, "the warm start's training", data, schema, train));
  if (data.eval().empty() || data.validation_fraction() > 0) return;
  add(compare_files(merged(inherited, sample_columns(data, schema, train)), "training", data,
                    schema, {data.eval().begin(), data.eval().end()}));
}

void check_files(const Job& job, const BatchSchema& schema, CheckReport& report) {
  const Data& data = job.data();
  const auto check_list = [&](std::string_view list, const auto& files) {
    if (files.empty()) return;
    BatchSchema fields = schema;
    if (list != "data.train") fields.prepare_for_scoring();
    FileCheck check(data, fields);
    for (const std::string& path : files) check.read(path);
    check.report(list, report);
    if (list == "data.train") check.report_label_faults(report);
  };
  check_list("data.train", data.train());
  if (data.validation_fraction() > 0) {
    report.summary += fmt::format("About {:g}% of these rows are held out and evaluated on.\n",
                                  100 * data.validation_fraction());
  } else {
    check_list("data.eval", data.eval());
  }
  if (data.has_validation()) check_list("data.validation", std::vector{data.validation()});
}

}  // namespace

CheckReport check_job(const std::string& path, const JobOptions& options) {
  Job job;
  const JobFaults faults = load_faulty_job(path, options, job);
  CheckReport report = {.problems = faults.problems};
  if (!faults.data_is_readable) {
    report.warnings.emplace_back("the data was not read, since the job does not say how to.");
    return report;
  }
  check_spellings(job, report);
  if (job.has_partitions()) add_done_partitions(job, report);
  const std::string statistics = check_statistics(job, report);
  if (const std::optional<BatchSchema> schema =
          check_program(job, job_begun_in(options.output).has_value(), report)) {
    check_files(job, *schema, report);
    compare_columns(job, *schema, report);
  } else {
    report.warnings.emplace_back("the data was not read, since the program says what it holds.");
  }
  report.summary += statistics;
  std::set<std::string> seen;
  std::erase_if(report.problems,
                [&](const std::string& line) { return !seen.insert(line).second; });
  return report;
}

}  // namespace lockstep
