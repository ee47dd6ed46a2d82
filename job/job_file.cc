#include "job/job_file.h"

#include <fmt/format.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <filesystem>
#include <functional>

#include "base/error.h"
#include "base/objects.h"
#include "job/defaults.h"
#include "job/folder_columns.h"
#include "job/job_source.h"
#include "job/limits.h"
#include "job/live_changes.h"
#include "job/moved_paths.h"
#include "job/paths.h"
#include "job/program_files.h"
#include "job/rules.h"
#include "job/sequences.h"
#include "job/set_field.h"
#include "job/statistics.h"
#include "job/table_logs.h"
#include "job/torch_graph.h"
#include "job/trainer_settings.h"
#include "job/validate.h"
#include "job/warm_start.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

using PathList = google::protobuf::RepeatedPtrField<std::string>;

// Expands `replacement` if there is one, and otherwise the job's own list.
void resolve_list(PathList& list, const std::string& name, const std::string& folder,
                  const std::vector<std::string>& replacement, std::vector<JobProblem>& problems) {
  const bool replaced = !replacement.empty();
  const std::vector<std::string> patterns =
      replaced ? replacement : std::vector<std::string>(list.begin(), list.end());
  std::vector<std::string> files;
  TableLogs tables;
  for (size_t i = 0; i < patterns.size() && problems.size() <= kMaxProblems; ++i) {
    const size_t before = files.size();
    try {
      append_files(patterns[i], replaced ? "." : folder, files, tables);
    } catch (const InputError& error) {
      problems.push_back(
          {replaced ? "--" + name : fmt::format("data.{}[{}]", name, i), error.what()});
      const bool too_many = files.size() > kMaxFiles;
      files.resize(too_many ? 0 : before);
      if (too_many) break;
    }
  }
  list.Assign(files.begin(), files.end());
}

// What the run writes there would be taken for data the next time.
void refuse_writing_within(const std::string& entry, const std::string& name,
                           const std::string& written, std::vector<JobProblem>& problems) {
  if (written.empty() || !search_reaches(entry, written)) return;
  problems.push_back({name, fmt::format("{} is within {}, all of whose files are data. Choose a "
                                        "folder outside it.",
                                        written, entry)});
}

void keep_data_apart(const Data& data, const std::string& store, const std::string& folder,
                     const JobOptions& options, std::vector<JobProblem>& problems) {
  const std::string cache = data.cache().empty() ? "" : absolute_path(data.cache(), folder);
  const auto check = [&](const auto& entries, const std::string& start) {
    for (const std::string& entry : entries) {
      if (problems.size() > kMaxProblems) return;
      const std::string path = is_url(entry) ? entry : absolute_path(entry, start);
      refuse_writing_within(path, "--output", options.output, problems);
      refuse_writing_within(path, "data.cache", cache, problems);
      refuse_writing_within(path, "store", store, problems);
    }
  };
  options.train.empty() ? check(data.train(), folder) : check(options.train, ".");
  options.eval.empty() ? check(data.eval(), folder) : check(options.eval, ".");
}

// Held-out rows are evaluated from the training files, unless the command line names others.
void resolve_files(Data& data, const std::string& folder, const JobOptions& options,
                   std::vector<JobProblem>& problems) {
  if (!options.eval.empty()) data.clear_validation_fraction();
  const bool holds_out = data.validation_fraction() > 0;
  if (holds_out && !data.eval().empty() && !std::ranges::equal(data.eval(), data.train())) {
    problems.push_back(
        {"data.validation_fraction", "and data.eval both say what to evaluate. Remove one."});
  }
  resolve_list(*data.mutable_train(), "train", folder, options.train, problems);
  if (holds_out) {
    *data.mutable_eval() = data.train();
  } else {
    resolve_list(*data.mutable_eval(), "eval", folder, options.eval, problems);
  }
}

void resolve_paddle_paths(Paddle& paddle, const std::string& folder,
                          std::vector<JobProblem>& problems) {
  const auto* reflection = Paddle::GetReflection();
  for (const std::string name : kPaddlePathFields) {
    const auto* field = Paddle::descriptor()->FindFieldByName(name);
    if (!reflection->HasField(paddle, field)) continue;
    try {
      reflection->SetString(&paddle, field,
                            existing_path(reflection->GetString(paddle, field), folder));
    } catch (const InputError& error) {
      problems.push_back({"paddle." + name, error.what()});
    }
  }
}

// The job's own settings win. Another format replaces the filter that would have made MultiSlot.
void adopt_feed_settings(Job& job) {
  Data& data = *job.mutable_data();
  if (!job.paddle().has_data_feed_desc() || !data.has_multislot()) return;
  const FeedSettings feed = *read_trainer_settings(job).feed;
  if (!data.has_pipe_command() && feed.pipe_command) data.set_pipe_command(*feed.pipe_command);
  Data::MultiSlot& format = *data.mutable_multislot();
  if (format.has_feed()) return;
  if (feed.kind == "MultiSlotInMemoryDataFeed") format.set_feed(Data::MultiSlot::IN_MEMORY);
  if (feed.kind == "SlotRecordInMemoryDataFeed") format.set_feed(Data::MultiSlot::SLOT_RECORD);
}

// A run saves the resolved job, which eval, predict and a resume must be able to read.
std::vector<JobProblem> check_size(const Job& job) {
  if (job_to_text(job).size() <= kMaxJobBytes) return {};
  return {{"data", fmt::format("with its files' full paths and its statistics, the job is over the "
                               "limit of {} MiB. Use fewer files, shorter paths or fewer buckets.",
                               kMaxJobBytes >> 20)}};
}

std::vector<JobProblem> tie_to_program(Job& job) try {
  if (job.paddle().program_checksum().empty()) {
    job.mutable_paddle()->set_program_checksum(program_checksum(job));
  } else if (const std::optional<JobProblem> problem = find_changed_program(job)) {
    return {*problem};
  }
  return {};
} catch (const Error& error) {
  return {{"paddle", error.what()}};
}

// A job that has begun keeps its statistics, and no longer needs its warm start, which may be gone
// or trained anew.
std::vector<JobProblem> tie_to_earlier_training(Job& job, const JobOptions& options) {
  if (!options.own_model.empty()) {
    if (options.set.empty()) return {};
    return compare_with_own_model(job, options.own_model);
  }
  std::optional<Job> begun = job_begun_in(options.output);
  if (!begun && !options.output.empty()) begun = job_begun_in(job.store());
  if (!begun) return compare_with_warm_start(job);
  adopt_statistics(job, *begun);
  if (!job.has_partitions() || !job.warm_start_partial() || has_same_structure(job, *begun))
    return {};
  return compare_with_own_model(job, options.output);
}

// The first file stands for all. Reading the others finds any that lacks a column.
std::set<std::string> columns_in_folders(const Job& job, const Data& with_files) {
  std::vector<std::string> paths = {job.partitions().folder() + '/' + job.partitions().pattern() +
                                    '/'};
  for (const Data* data : {&job.data(), &with_files}) {
    if (!data->train().empty()) paths.push_back(data->train(0));
  }
  std::set<std::string> names;
  for (const std::string& path : paths) {
    for (const auto& [name, value] : folder_columns_of(path)) names.insert(name);
  }
  return names;
}

std::vector<JobProblem> resolve(Job& job, const std::string& folder, const JobOptions& options) {
  widen_statistics(*job.mutable_data());
  fill_defaults(job);
  Data with_files = job.data();
  std::vector<JobProblem> of_files;
  if (options.needs_data) {
    if (with_files.train().empty() && options.train.empty() && !job.has_partitions()) {
      of_files.push_back({"data.train", R"(is missing. Write train: "FILE", or pass --train.)"});
    }
    if (!next_item_sequences(job.model()).empty() && !with_files.has_items()) {
      of_files.push_back(
          {"data.items",
           R"(is missing. Write items: "FILE", whose first column lists the items.)"});
    }
    keep_data_apart(with_files, job.store(), folder, options, of_files);
    resolve_files(with_files, folder, options, of_files);
  }
  std::vector<JobProblem> problems = validate_job(job, columns_in_folders(job, with_files));
  problems.insert(problems.end(), of_files.begin(), of_files.end());
  Data& data = *job.mutable_data() = std::move(with_files);
  for (Pretrained& vectors : *job.mutable_pretrained()) {
    vectors.set_file(absolute_path(vectors.file(), folder));
  }
  if (data.has_items()) data.set_items(absolute_path(data.items(), folder));
  if (data.has_validation()) data.set_validation(absolute_path(data.validation(), folder));
  if (job.has_paddle()) resolve_paddle_paths(*job.mutable_paddle(), folder, problems);
  if (job.has_torch()) resolve_torch(*job.mutable_torch(), folder, problems);
  if (is_url(job.store())) job.set_store(absolute_path(job.store(), folder));
  if (job.has_warm_start()) job.set_warm_start(absolute_path(job.warm_start(), folder));
  if (job.has_partitions()) {
    job.mutable_partitions()->set_folder(absolute_path(job.partitions().folder(), folder));
  }
  if (problems.empty()) adopt_feed_settings(job);
  if (!data.cache().empty()) data.set_cache(absolute_path(data.cache(), folder));
  if (data.has_pipe_command()) data.set_pipe_folder(absolute_path(data.pipe_folder(), folder));
  return problems.empty() ? check_size(job) : problems;
}

std::vector<std::string> describe(const std::vector<JobProblem>& problems,
                                  const JobSource* source) {
  std::vector<std::string> lines;
  lines.reserve(problems.size());
  for (const JobProblem& problem : problems) {
    if (lines.size() == kMaxProblems) {
      lines.emplace_back("There are more problems than these.");
      break;
    }
    const bool in_file = source != nullptr && !problem.field.starts_with("--");
    lines.push_back(format_message("{}{}: {}",
                                   in_file ? printable(source->place_of(problem.field)) + ": " : "",
                                   problem.field, problem.message));
  }
  return lines;
}

// A file that is missing leaves the others readable.
bool hinders_reading(const JobProblem& problem) {
  const std::string& field = problem.field;
  return (field.starts_with("data") || field.starts_with("paddle") || field == "torch" ||
          field == "model") &&
         !field.starts_with("data.train") && !field.starts_with("data.eval");
}

}  // namespace

JobFaults read_job(const std::string& path, const JobOptions& options, Job& job,
                   const std::function<void(const std::string& folder)>& prepare) {
  const JobSource source(path, job);
  if (!options.own_model.empty()) follow_moved_project(job, options.own_model);
  const std::string folder =
      is_object_path(path) ? "." : std::filesystem::absolute(path).parent_path();
  for (const std::string& assignment : options.set) set_field(job, assignment);
  prepare(folder);
  std::vector<JobProblem> problems = resolve(job, folder, options);
  if (problems.empty() && job.has_paddle()) problems = tie_to_program(job);
  if (problems.empty()) problems = tie_to_earlier_training(job, options);
  return {describe(problems, &source),
          problems.size() <= kMaxProblems && std::ranges::none_of(problems, hinders_reading)};
}

void throw_if_any(const std::vector<std::string>& problems) {
  if (!problems.empty()) throw InputError("{}", Lines(problems));
}

void require_size_within_limit(const Job& job) { throw_if_any(describe(check_size(job), nullptr)); }

Job resolve_job(Job job, const std::string& folder, const JobOptions& options) {
  for (const std::string& assignment : options.set) set_field(job, assignment);
  throw_if_any(describe(resolve(job, folder, options), nullptr));
  if (options.needs_data && lacks_statistics(job.data())) {
    throw InputError(
        "the job lacks a mean and stddev, or boundaries. Give them, or send it with `lockstep "
        "submit`, which measures them.");
  }
  return job;
}

std::string job_to_text(const Job& job) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  expect(printer.PrintToString(job, &text), "a job can be printed");
  return text;
}

}  // namespace lockstep
