#include "cli/model_arguments.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <optional>

#include "base/log.h"
#include "base/output_folder.h"
#include "base/storage.h"
#include "cli/commands.h"
#include "cli/scoring_ranks.h"
#include "cli/standard_input.h"
#include "comm/backends/backend.h"
#include "comm/host_group.h"
#include "core/visit.h"
#include "data/load_job.h"
#include "job/job_source.h"
#include "job/paths.h"
#include "proto/job.pb.h"
#include "runtime/state_files.h"
#include "store/stored_format.h"
#include "store/versions.h"
#include "worker/columns/warnings.h"
#include "worker/observers/scoring_dump.h"
#include "worker/training/evaluation.h"

namespace lockstep {

namespace fs = std::filesystem;

namespace {

// What only training reads.
constexpr auto kTrainingFields = std::to_array<std::string_view>({"name",
                                                                  "optimizer",
                                                                  "table_optimizer",
                                                                  "epochs",
                                                                  "checkpoint",
                                                                  "recovery",
                                                                  "metrics",
                                                                  "evaluation",
                                                                  "early_stopping",
                                                                  "partitions",
                                                                  "model.dropout",
                                                                  "model.loss_weight",
                                                                  "data.train",
                                                                  "data.eval",
                                                                  "data.validation_fraction",
                                                                  "data.shuffle",
                                                                  "data.lanes",
                                                                  "debug.profile",
                                                                  "strategy.precision",
                                                                  "strategy.micro_batches",
                                                                  "strategy.loss_scaling",
                                                                  "strategy.end_of_data",
                                                                  "strategy.rings",
                                                                  "strategy.hierarchical_allreduce",
                                                                  "trainer.fetch_config",
                                                                  "trainer.check_nan_var_names",
                                                                  "trainer.dump_param",
                                                                  "trainer.debug",
                                                                  "trainer.thread_num"});
// What reads rows or runs steps, as `export` does not.
constexpr auto kScoringFields = std::to_array<std::string_view>(
    {"strategy", "debug", "data.batch_size", "data.max_bad_rows", "data.cache",
     "paddle.predict_dump_path", "trainer.dump_fields", "trainer.dump_fields_path"});

void add_words(const Argument& option, std::vector<std::string>& words) {
  const auto add = [&](const auto& value) {
    words.push_back(fmt::format("{}={}", option.name, value));
  };
  match(
      option.value,
      [&](const bool* is_on) {
        if (*is_on) words.push_back(option.name);
      },
      [&](const int64_t* number) { add(*number); },
      [&](const std::string* text) {
        if (!text->empty()) add(*text);
      },
      [&](const std::vector<std::string>* texts) { std::ranges::for_each(*texts, add); });
}

bool is_setting_of(std::string_view setting, std::string_view field) {
  return setting.starts_with(field) && setting.find_first_of(".[= ", field.size()) == field.size();
}

// Whether the job file has training rows of its own, which the files to score have replaced.
bool also_trains(const std::string& path) {
  Job job;
  const JobSource source(path, job);
  return !job.data().train().empty() || job.has_partitions();
}

}  // namespace

void warn_of_idle_settings(const std::vector<std::string>& settings, std::string_view command) {
  for (const std::string& setting : settings) {
    const auto is_set = [&](std::string_view field) { return is_setting_of(setting, field); };
    if (std::ranges::any_of(kTrainingFields, is_set) ||
        (command == "export" && std::ranges::any_of(kScoringFields, is_set)) ||
        (command == "predict" && is_set("data.max_bad_rows"))) {
      log_warning("--set {} has no effect on {}", setting.substr(0, setting.find('=')), command);
    }
  }
}

Job load_job_of_model(const std::string& model, JobOptions options) {
  if (!is_folder(model)) return load_job(model, options);
  if (!has_model(model_file_at(model))) {
    throw InputError("{} holds no {}; give the output folder of a run that has finished", model,
                     OutputFolder().model());
  }
  // First, since a newer release's job may have fields that are unknown here.
  require_known_model_format(OutputFolder(model).model());
  options.own_model = model;
  return load_job(OutputFolder(model).job_of_model(), options);
}

std::string parameter_file(const std::string& model, const Job& job) {
  if (is_folder(model)) return OutputFolder(model).model();
  if (job.has_warm_start()) return model_file_at(job.warm_start());
  if (job.has_torch()) return job.torch().params();
  if (job.paddle().has_params()) return {};
  throw InputError(
      "{} names no saved parameters; give the output folder of a run, or set "
      "`warm_start` or `paddle.params`",
      model);
}

std::vector<Argument> ModelArguments::with(std::vector<Argument> own) {
  own_arguments = std::move(own);
  std::vector<Argument> all = {
      {.name = "MODEL",
       .value = &model,
       .help = "A run's output folder, or a job file that names saved parameters",
       .required = true},
      {.name = "FILE",
       .value = &files,
       .help = has_default_files ? "Labelled data, in the job's format. Default: its held-out rows"
                                 : "Data, in the job's format; - is standard input",
       .required = !has_default_files},
      {.name = "--set",
       .value = &settings,
       .help = "Sets one of the job's fields; can be repeated",
       .placeholder = "FIELD=VALUE"},
      {.name = "--device",
       .value = &device,
       .help = "Where to compute: auto, cpu, cuda or cuda:N",
       .placeholder = "D"},
      {.name = "--ranks",
       .value = &ranks,
       .help = "Processes to score with, for a model that is sharded. Default: 1",
       .placeholder = "N",
       .minimum = 1,
       .maximum = kMaxLocalRanks},
      {.name = "--as-rank", .value = &rank},
      {.name = "--meeting", .value = &meeting},
  };
  all.insert(all.begin() + 2, own_arguments.begin(), own_arguments.end());
  return all;
}

Job ModelArguments::load() const {
  // The job would blame a missing file on --train and --eval.
  for (const std::string& file : files) expand_path(file, ".");
  // The training files may be long gone, so the files to score stand in for them.
  const bool needs_data = !files.empty() || !is_folder(model);
  Job job = load_job_of_model(
      model, {.set = settings, .train = files, .eval = files, .needs_data = needs_data});
  // Scores are matched with rows by their order, so no row may be skipped.
  if (mode == Mode::kPredict) job.mutable_data()->clear_max_bad_rows();
  if (!items.empty()) job.mutable_data()->set_items(absolute_path(items, "."));
  if (rank == 0) warn_of_idle_settings(settings, command);
  aim_dump(job);
  return job;
}

bool ModelArguments::sets(std::string_view field) const {
  return std::ranges::any_of(
      settings, [&](const std::string& setting) { return is_setting_of(setting, field); });
}

void ModelArguments::aim_dump(Job& job) const {
  if (!job.has_trainer() && !job.has_paddle()) return;
  const bool is_output = is_folder(model);
  const std::string& path = job.trainer().dump_fields_path();
  const bool sets_path = sets("trainer.dump_fields_path") ||
                         std::ranges::any_of(settings, [](const std::string& setting) {
                           return setting.starts_with("trainer=") &&
                                  setting.find("dump_fields_path") != std::string::npos;
                         });
  if (sets_path && job.has_paddle() && !sets("paddle.predict_dump_path")) {
    job.mutable_paddle()->clear_predict_dump_path();
  }
  // A job file's own path is safe to use unless its training would dump to the same place.
  const bool file_has_path =
      !is_output && !path.empty() && (fs::path(path).is_relative() || !also_trains(model));
  const std::string note = aim_scoring_dump(
      job, {.command = command,
            .training_folder = is_output ? model : ".",
            .has_own_path = sets_path || sets("paddle.predict_dump_path") || file_has_path,
            .has_own_fields = sets("trainer.dump_fields")});
  if (rank == 0 && !note.empty()) log_info("{}", note);
}

void ModelArguments::start_ranks() const {
  DeviceRequest request = parse_device_request(device);
  run_scoring_ranks(static_cast<int>(ranks), [&](int index, const std::string& folder) {
    const DeviceId chosen = choose_device(request, index);
    // So that a fallback to the CPU is announced once.
    request.kind = chosen.kind;
    std::vector<std::string> words = {command, fmt::format("--ranks={}", ranks),
                                      fmt::format("--as-rank={}", index), "--meeting=" + folder};
    for (const std::string& setting : settings) words.push_back("--set=" + setting);
    for (const Argument& option : own_arguments) add_words(option, words);
    // An option that takes one value ends the list above.
    words.insert(words.end(), {"--device=" + to_string(chosen), "--", model});
    std::ranges::transform(files, std::back_inserter(words), path_for_children);
    return words;
  });
}

void ModelArguments::require_apart(const std::string& path, const Job& job) const {
  std::vector<std::string> files(job.data().eval().begin(), job.data().eval().end());
  files.insert(files.end(), {model, parameter_file(model, job), OutputFolder(model).job()});
  for (const std::string& file : files) {
    if (std::error_code absent; !fs::equivalent(file, path, absent)) continue;
    throw InputError(
        "--to {} would replace the model or a file that is to be scored; choose another", path);
  }
}

void ModelArguments::score(const std::function<void(Scorer&)>& use) {
  spool_standard_input(files);
  if (ranks > 1 && meeting.empty()) return start_ranks();
  std::optional<ScoringRank> member;
  if (ranks > 1) member.emplace(static_cast<int>(rank), static_cast<int>(ranks), meeting);
  // These outlive the handler below.
  Job job;
  std::optional<JobSetup> setup;
  std::unique_ptr<Device> opened;
  std::unique_ptr<Communicator> communicator;
  std::optional<State> state;
  std::optional<Scorer> scorer;
  try {
    job = load();
    const std::string parameters = parameter_file(model, job);
    opened = open_device(choose_device(parse_device_request(device)));
    if (member) communicator = member->connect(*opened);
    const HostGroup group(*opened, communicator.get(), std::chrono::minutes(30));
    if (member) {
      setup.emplace(job, RankInfo::of(group)).share_cores(group);
    } else {
      setup.emplace(job, opened->kind());
    }
    const bool is_part = top > 0 || !layer.empty();
    if (is_part) setup.emplace(top > 0 ? setup->for_users() : setup->up_to_layer(layer));
    const BatchSchema& schema = setup->program().schema();
    scorer.emplace(*setup, mode, state.emplace(group), top);
    if (layer == Retrieval::kItemLayer && setup->program().retrieval()) scorer->read_catalogues();
    load_saved_values(*state, setup->program());
    if (!parameters.empty())
      load_model(*state, *open_newest_model(parameters),
                 job.has_model() && !is_part && group.leads());
    // Rank 0 alone has the rows to predict.
    const int readers = mode == Mode::kPredict ? 1 : group.size();
    if (group.rank() < readers && !has_default_files) {
      scorer->watch(scoring_observers(
          job, setup->settings(),
          {.rank = group.rank(), .ranks = readers, .folder = ".", .schema = schema}));
    }
    use(*scorer);
    if (group.leads() && !parameters.empty() && !files.empty() && layer.empty()) {
      warn_of_unknown_values(parameters, job.data(), schema, mode == Mode::kPredict);
    }
    // No rank closes its links while another needs them.
    group.barrier();
  } catch (...) {
    if (member) member->report_current_error();
    throw;
  }
}

Argument sample_rows_option(int64_t& rows) {
  return {.name = "--rows",
          .value = &rows,
          .help = "Importances are measured on a random sample of up to this many rows",
          .placeholder = "N",
          .minimum = 2};
}

}  // namespace lockstep
