#include "worker/training/first_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/log.h"
#include "data/job_rules.h"
#include "job/calendar.h"
#include "job/frozen.h"
#include "job/live_changes.h"
#include "job/warm_start.h"
#include "runtime/state_files.h"
#include "runtime/tables/sweep.h"
#include "runtime/tensor_matching.h"
#include "store/stored_format.h"
#include "store/versions.h"
#include "worker/rank/outputs.h"
#include "worker/training/pretrained.h"

namespace lockstep {
namespace {

// Loading the job trusted the folder's results, but they hold no checkpoint to go on from.
void require_same_warm_start(const Job& job, const std::string& output) {
  if (!job_begun_in(output)) return;
  warn_of_other_rules(job, job.warm_start());
  const std::vector<JobProblem> problems = compare_with_warm_start(job, /*has_begun=*/true);
  if (problems.empty()) return;
  throw InputError(
      "{} has no checkpoint, so the job would start again, but its warm start no longer fits it: "
      "{} "
      "Choose another --output",
      output, problems.front().message);
}

// That wait for a partition to be trained.
constexpr int kMostChanges = 100;

template <typename Work>
auto naming_warm_start(const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw InputError("warm_start: {}", error.what());
  }
}

void list_tensors(std::string_view source, const MatchedTensors& tensors) {
  const auto list = [&](const std::string& heading, const std::vector<std::string>& names) {
    constexpr size_t kNamesInLine = 20;
    for (size_t first = 0; first < names.size(); first += kNamesInLine) {
      std::vector<std::string> quoted;
      for (size_t i = first; i < std::min(first + kNamesInLine, names.size()); ++i) {
        quoted.push_back(quote(names[i], SIZE_MAX));
      }
      log_info("{}: {}", heading, fmt::to_string(fmt::join(quoted, ", ")));
    }
  };
  list("loaded", tensors.loaded);
  list(fmt::format("started afresh, since {} lacks them or has another shape", source),
       tensors.fresh);
  list(fmt::format("left out of {}", source), tensors.unused);
}

// The vectors replace their tables. `file` may be null.
MatchedTensors load_with_vectors(const JobSetup& setup, const RankContext& context, State& state,
                                 const std::vector<Pretrained>& vectors, const TensorFile* file,
                                 bool checkpoint) {
  const std::function<void()> tick = chore_tick(context);
  const std::string converted = context.staging / "pretrained.safetensors";
  if (!vectors.empty() && context.group.leads()) {
    std::deque<PretrainedTable> tables;
    std::vector<TensorSource> tensors;
    for (const Pretrained& entry : vectors) {
      const PretrainedTable& table = tables.emplace_back(setup.job(), setup.program(), entry, tick);
      std::ranges::move(table.tensors(), std::back_inserter(tensors));
      log_info("{}", table.summary());
    }
    write_safetensors(converted, tensors, model_metadata());
  }
  // The others must not look for the file before it is written, or after it is removed.
  context.group.barrier();
  std::optional<SafetensorsReader> first;
  std::vector<const TensorFile*> files;
  if (!vectors.empty()) files.push_back(&first.emplace(open_model(converted)));
  if (file != nullptr) files.push_back(file);
  MatchedTensors tensors;
  read_together(context.group, [&] { tensors = load_matching(state, files, checkpoint, tick); });
  if (context.group.leads()) std::filesystem::remove(converted);
  const auto frozen = std::ranges::find_if(
      tensors.fresh, [&](const std::string& name) { return is_frozen(setup.job(), name); });
  if (file != nullptr && frozen != tensors.fresh.end()) {
    throw InputError(
        "frozen: {} would keep its random first values, since {} lacks it or has it in another "
        "shape. Leave it out of `frozen` until it is trained",
        quote(*frozen), file->path());
  }
  return tensors;
}

// All but the tables that grow, which start empty.
void load_module_weights(const Torch& torch, const RankContext& context, State& state) {
  read_together(context.group, [&] {
    const SafetensorsReader file = open_model(torch.params());
    for (const std::string& name :
         load_matching(state, {&file}, false, chore_tick(context)).fresh) {
      const auto grows = [&](const auto& entry) {
        const TableLayout& layout = entry.second->layout();
        return layout.grows &&
               std::ranges::count(layout.states[0].parts, name, &StatePart::name) > 0;
      };
      if (std::ranges::any_of(state.tables().all(), grows)) continue;
      throw InputError("{} lacks {}, or has it in another shape; export the module again",
                       torch.params(), quote(name));
    }
  });
}

// A checkpoint of release 0.1.0 has none, but its job could not change, so any base has them.
Job settings_before(const Job& job, const RankContext& context, const Ledger& ledger) {
  std::string settings = ledger.settings();
  if (!ledger.has_settings()) {
    const std::filesystem::path published = context.output.published();
    const std::vector<Version> versions =
        context.group.leads() ? list_versions(published) : std::vector<Version>();
    const auto base = std::ranges::find_if(versions, &Version::is_base);
    const std::optional<Job> first =
        base == versions.end() ? std::nullopt : job_beside(published / base->folder_name());
    settings = context.group.broadcast(live_settings(first.value_or(job)).SerializeAsString());
  }
  Job before;
  if (before.ParseFromString(settings)) return before;
  throw InputError("the newest checkpoint of {} is damaged; remove it", context.output.path());
}

}  // namespace

void load_first_weights(const JobSetup& setup, const RankContext& context, State& state,
                        TrainingPosition& position) {
  const Job& job = setup.job();
  if (job.has_partitions())
    position.mutable_ledger()->set_settings(live_settings(job).SerializeAsString());
  load_saved_values(state, setup.program());
  if (job.has_torch() && (!job.has_warm_start() || job.warm_start_partial()))
    load_module_weights(job.torch(), context, state);
  const std::vector<Pretrained> vectors(job.pretrained().begin(), job.pretrained().end());
  if (!job.has_warm_start()) {
    if (!vectors.empty()) load_with_vectors(setup, context, state, vectors, nullptr, false);
    return;
  }
  if (context.group.leads()) require_same_warm_start(job, context.output.path());
  const std::unique_ptr<TensorFile> model =
      naming_warm_start([&] { return open_newest_model(model_file_at(job.warm_start())); });
  if (!job.warm_start_partial() && vectors.empty()) {
    return naming_warm_start([&] { load_model(state, *model, job.has_model()); });
  }
  const MatchedTensors tensors =
      load_with_vectors(setup, context, state, vectors, model.get(), false);
  if (!tensors.fresh.empty() && !job.warm_start_partial()) {
    throw InputError(
        "warm_start: {} lacks {}, or has it in another shape. To start such tensors afresh, set "
        "warm_start_partial: true",
        model->path(), quote(tensors.fresh.front()));
  }
  if (context.group.leads()) list_tensors("the warm start", tensors);
  if (job.has_partitions() && (!tensors.fresh.empty() || !vectors.empty())) {
    position.mutable_ledger()->set_rebuilt(true);
  }
}

bool load_checkpoint(const JobSetup& setup, const RankContext& context, State& state,
                     const TensorFile& file, TrainingPosition& position) {
  const Job& job = setup.job();
  const auto load_exactly = [&] {
    read_together(context.group, [&] { load_tensors(state, file, chore_tick(context)); });
    return true;
  };
  if (!job.has_partitions()) return load_exactly();
  Ledger& ledger = *position.mutable_ledger();
  const Job before = settings_before(job, context, ledger);
  const JobChanges changes = changes_since(before, job, context.output.path());
  ledger.set_settings(live_settings(job).SerializeAsString());
  if (changes.lines.empty()) return load_exactly();
  if (changes.changes_rows && ledger.has_open()) {
    const std::string name =
        PartitionCalendar(job.partitions().pattern()).name_of(ledger.open().minute());
    throw InputError(
        "partition {0} is half trained, so the job's inputs and negative_sample_rate cannot change "
        "yet. Run the job as it was with --set partitions.last={0}, and then change it",
        name);
  }
  const MatchedTensors tensors =
      load_with_vectors(setup, context, state, changes.new_vectors, &file, true);
  // A job that evicted nothing did not record when it saw its keys.
  if (key_policy(job).evicts() && !key_policy(before).evicts()) {
    for (const auto& [name, table] : state.tables().all())
      mark_all_seen(*table, std::max<int64_t>(position.step() - 1, 0));
  }
  for (const std::string& line : changes.lines) {
    if (ledger.changes_size() < kMostChanges) ledger.add_changes(line);
    if (context.group.leads()) log_info("the job has changed: {}", line);
  }
  if (changes.rebuilds) {
    ledger.set_rebuilt(true);
    if (context.group.leads()) list_tensors("the checkpoint", tensors);
  }
  return false;
}

}  // namespace lockstep
