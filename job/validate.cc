#include "job/validate.h"

#include <fmt/core.h>
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <set>

#include "base/message.h"
#include "base/objects.h"
#include "base/suggest.h"
#include "base/version.h"
#include "core/table_work.h"
#include "job/problems.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxEpochs = 1'000'000;
// It is a label of the job's metrics.
constexpr size_t kMaxJobNameBytes = 256;

void check_recovery(JobProblems& problems, const Job& job) {
  problems.check_range("checkpoint.every_steps", job.checkpoint().every_steps(), 0, kUnlimited);
  problems.check_not_negative("checkpoint.every_seconds", job.checkpoint().every_seconds());
  problems.check_not_negative("checkpoint.snapshot_seconds", job.checkpoint().snapshot_seconds());
  problems.check_range("checkpoint.keep", job.checkpoint().keep(), 0, kUnlimited);
  const Recovery& recovery = job.recovery();
  problems.check_range("recovery.max_restarts", recovery.max_restarts(), 0, kUnlimited);
  if (recovery.has_min_ranks()) {
    problems.check_range("recovery.min_ranks", recovery.min_ranks(), 1, kUnlimited);
  }
  problems.check_seconds("recovery.stall_seconds", recovery.stall_seconds());
  problems.check_seconds("recovery.wait_seconds", recovery.wait_seconds());
}

void check_object_paths(JobProblems& problems, const Job& job) {
  if (!job.store().empty() && !is_object_path(job.store()))
    problems.add("store",
                 "must be a path such as s3://BUCKET/runs/first. A folder is the --output.");
  if (is_object_path(job.data().cache())) problems.add("data.cache", "must be a folder on a disk.");
  const Paddle& paddle = job.paddle();
  for (const std::string& path :
       {paddle.main_program(), paddle.startup_program(), paddle.trainer_desc(),
        paddle.data_feed_desc(), paddle.params()}) {
    if (is_object_path(path))
      return problems.add("paddle", "a program's files must be on a disk. Copy them there.");
  }
}

void check_early_stopping(JobProblems& problems, const Job& job) {
  const EarlyStopping& options = job.early_stopping();
  problems.check_range("early_stopping.patience", options.patience(), 1, kUnlimited);
  problems.check_not_negative("early_stopping.min_delta", options.min_delta());
  problems.check_range("early_stopping.rate_patience", options.rate_patience(), 1, kUnlimited);
  problems.check_fraction("early_stopping.rate_factor", options.rate_factor());
  if (options.rate_factor() < 1 && job.has_paddle() && !job.has_optimizer()) {
    problems.add(
        "early_stopping.rate_factor",
        "cannot change the rates of a Paddle program's own ops. Give the job an optimizer.");
  } else if (options.rate_factor() < 1 && options.rate_patience() >= options.patience()) {
    problems.add("early_stopping.rate_patience",
                 "must be below `patience`, or training ends before the rate is lowered.");
  }
  if (options.metric() == EarlyStopping::GAUC && !job.data().has_group()) {
    problems.add("early_stopping.metric", "is GAUC, but there is no data.group. Name its column.");
  }
  std::vector<std::string> labels;
  for (const Data::Label& label : job.data().label()) labels.push_back(label.name());
  if (options.has_task() && std::ranges::count(labels, options.task()) == 0) {
    problems.add("early_stopping.task",
                 fmt::format("there is no label {}. {}", quote(options.task()),
                             suggest(options.task(), labels)));
  }
}

void check_first_weights(JobProblems& problems, const Job& job) {
  if (job.has_warm_start() && job.warm_start().empty()) {
    problems.add("warm_start", "is empty. Name a run's output or a model, or leave it out.");
  }
  if (job.warm_start_partial() && !job.has_warm_start() && !job.has_partitions()) {
    problems.add("warm_start_partial", "needs a `warm_start` to load.");
  }
  if (std::ranges::count(job.frozen(), "") > 0) {
    problems.add("frozen", R"(is empty. Give the start of a tensor's name, such as "embedding/".)");
  }
  if (job.has_paddle() && !job.pretrained().empty()) {
    problems.add("pretrained", "is for presets. Put the vectors in the program's paddle.params.");
  }
  if (job.has_torch() && !job.pretrained().empty()) {
    problems.add("pretrained",
                 "is for presets. Load the vectors into the module before you export it.");
  }
  std::set<std::string> tables;
  for (int i = 0; i < job.pretrained_size(); ++i) {
    const Pretrained& vectors = job.pretrained(i);
    const std::string entry = fmt::format("pretrained[{}]", i);
    if (vectors.table().empty() || vectors.file().empty()) {
      problems.add(entry, R"(needs a table and a file, as in table: "embedding/item" file: "F".)");
    } else if (!tables.insert(vectors.table()).second) {
      problems.add(entry, fmt::format("names {} again. Remove one.", quote(vectors.table())));
    }
  }
}

void check_metrics(JobProblems& problems, const Job& job) {
  problems.check_not_negative("metrics.every_seconds", job.metrics().every_seconds());
  problems.check_range("metrics.every_steps", job.metrics().every_steps(), 0, kUnlimited);
  problems.check_range("evaluation.every_steps", job.evaluation().every_steps(), 0, kUnlimited);
  check_early_stopping(problems, job);
}

namespace pb = google::protobuf;

JobProblem describe(const pb::Descriptor& type, const pb::UnknownField& unknown) {
  const std::string cure = fmt::format(
      "is unknown to Lockstep {}. If the job is from a newer release, upgrade Lockstep.",
      version());
  const pb::FieldDescriptor* field = type.FindFieldByNumber(unknown.number());
  if (field != nullptr && field->enum_type() != nullptr &&
      unknown.type() == pb::UnknownField::TYPE_VARINT) {
    return {field->name(),
            fmt::format("the value {} {}", static_cast<int64_t>(unknown.varint()), cure)};
  }
  return {"", fmt::format("field number {} {}", unknown.number(), cure)};
}

}  // namespace

std::vector<JobProblem> validate_job(const Job& job, const std::set<std::string>& in_folders) {
  JobProblems problems;
  if (const std::optional<JobProblem> unknown = find_unknown_field(job)) {
    problems.add(unknown->field.empty() ? "job" : unknown->field, unknown->message);
  }
  if (!job.IsInitialized()) {
    problems.add("trainer", fmt::format("lacks {}.", quote(job.InitializationErrorString(), 200)));
  }
  if (job.name().size() > kMaxJobNameBytes) {
    problems.add("name", fmt::format("is longer than the limit of {} bytes.", kMaxJobNameBytes));
  }
  check_first_weights(problems, job);
  problems.check_range("epochs", job.epochs(), 1, kMaxEpochs);
  validate_strategy(job, problems);
  validate_tables(job, problems);
  check_recovery(problems, job);
  check_object_paths(problems, job);
  check_metrics(problems, job);
  if (job.has_partitions()) validate_partitions(job, problems);
  if (job.has_model() && (job.has_paddle() || job.has_torch())) {
    const char* program = job.has_paddle() ? "paddle" : "torch";
    problems.add("model", fmt::format("is for presets, and cannot be used with `{}`. Remove it, "
                                      "and make the change in the model that you export.",
                                      program));
    // The checks below would ask for all that a preset needs.
    return std::move(problems).take();
  }
  validate_data(job, in_folders, problems);
  if (int{job.has_model()} + int{job.has_paddle()} + int{job.has_torch()} != 1) {
    problems.add(
        "model",
        "give either a preset, such as model { deepfm {} }, or a paddle { } or torch { } program.");
  } else if (job.has_paddle() && !job.paddle().has_main_program()) {
    problems.add("paddle.main_program", "is missing. Name the ProgramDesc file.");
  }
  validate_model(job, problems);
  return std::move(problems).take();
}

std::optional<JobProblem> find_unknown_field(const pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  const pb::UnknownFieldSet& unknown = reflection.GetUnknownFields(message);
  if (!unknown.empty()) return describe(*message.GetDescriptor(), unknown.field(0));
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      std::optional<JobProblem> problem =
          find_unknown_field(field->is_repeated() ? reflection.GetRepeatedMessage(message, field, i)
                                                  : reflection.GetMessage(message, field));
      if (!problem) continue;
      const std::string name = field->name() + (field->is_repeated() ? fmt::format("[{}]", i) : "");
      problem->field = problem->field.empty() ? name : name + "." + problem->field;
      return problem;
    }
  }
  return std::nullopt;
}

void validate_strategy(const Job& job, JobProblems& problems) {
  const Strategy& strategy = job.strategy();
  problems.check_range("strategy.bucket_bytes", strategy.bucket_bytes(), 1, kUnlimited);
  const Strategy::Offload& offload = strategy.offload();
  problems.check_range("strategy.offload.gather_bytes", offload.gather_bytes(), 0, kUnlimited);
  problems.check_range("strategy.offload.split_bytes", offload.split_bytes(), 1, kUnlimited);
  problems.check_range("strategy.offload.streams", offload.streams(), 1, 32);
  problems.check_range("strategy.rings", strategy.rings(), 1, 16);
  problems.check_range("strategy.micro_batches", strategy.micro_batches(), 1, 64);
  const Strategy::LossScaling& scaling = strategy.loss_scaling();
  problems.check_range("strategy.loss_scaling.growth_steps", scaling.growth_steps(), 1, 1'000'000);
  if (!(scaling.initial() >= 1 && scaling.initial() <= 0x1p32)) {
    problems.add("strategy.loss_scaling.initial", "must be from 1 to 2^32");
  }
  if (strategy.has_ranks_per_host()) {
    problems.check_range("strategy.ranks_per_host", strategy.ranks_per_host(), 1, 1 << 16);
    if (!strategy.hierarchical_allreduce()) {
      problems.add("strategy.ranks_per_host", "needs strategy.hierarchical_allreduce: true");
    }
  }
  if (strategy.has_cpu_threads()) {
    problems.check_range("strategy.cpu_threads", strategy.cpu_threads(), 1, 1024);
  }
}

constexpr int64_t kMaxPlannedRows = int64_t{1} << 42;

void validate_tables(const Job& job, JobProblems& problems) {
  const Growth& growth = job.growth();
  problems.check_range("growth.admit_after", growth.admit_after(), 0, kMaxAdmitAfter);
  problems.check_range("growth.max_idle_steps", growth.max_idle_steps(), 0, INT32_MAX);
  problems.check_range("growth.max_rows", growth.max_rows(), 0, kMaxPlannedRows);
  problems.check_range("growth.max_waiting_keys", growth.max_waiting_keys(), 0, kMaxPlannedRows);
  problems.check_range("growth.sweep_steps", growth.sweep_steps(), 1, INT32_MAX);
  if (growth.count_decay() != 1) problems.check_decay("growth.count_decay", growth.count_decay());
  problems.check_not_negative("growth.min_shows", growth.min_shows());

  const Strategy& strategy = job.strategy();
  if (strategy.table_cache_fraction() != 1) {
    problems.check_decay("strategy.table_cache_fraction", strategy.table_cache_fraction());
  }
  problems.check_range("strategy.table_device_bytes", strategy.table_device_bytes(), 0, kUnlimited);
  problems.check_range("strategy.table_host_bytes", strategy.table_host_bytes(), 0, kUnlimited);
  problems.check_range("strategy.expected_rows", strategy.expected_rows(), 0, kMaxPlannedRows);
}

}  // namespace lockstep
