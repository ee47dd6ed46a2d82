#include "worker/job/warm_start.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "compiler/import/job_schema.h"
#include "core/log.h"
#include "core/suggest.h"
#include "worker/job/job_source.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

struct Input {
  // Among those of its kind.
  int place = 0;
  const Data::Dense* dense = nullptr;
  std::vector<float> statistics;
};

// By the job's field and the name.
std::map<std::pair<std::string, std::string>, Input> inputs_of(const Job& job) {
  std::map<std::pair<std::string, std::string>, Input> inputs;
  std::map<std::string, int> counts;
  const auto add = [&](const char* field, const std::string& name) -> Input& {
    return inputs[{field, name}] = {++counts[field]};
  };
  for (const Data::Label& label : job.data().label()) add("data.label", label.name());
  for (const Data::Dense& dense : job.data().dense()) {
    const int stated = std::min(dense.mean_size(), dense.stddev_size());
    for (int name = 0, value = 0; name < dense.name_size(); ++name) {
      Input& input = add("data.dense", dense.name(name));
      input.dense = &dense;
      for (int i = 0; i < dense.width() && value < stated; ++i, ++value) {
        input.statistics.insert(input.statistics.end(), {dense.mean(value), dense.stddev(value)});
      }
    }
  }
  for (const SparseField& field : schema_from_job(job).sparse) {
    if (!field.is_group) add("data.sparse", field.name);
  }
  return inputs;
}

std::string transform_of(const Input& input) {
  if (input.dense == nullptr) return "";
  return fmt::format("transform: {} standardize: {}",
                     Data::Dense::Transform_Name(input.dense->transform()),
                     input.dense->standardize());
}

}  // namespace

std::optional<Job> job_of_warm_start(const Job& job) {
  std::error_code ignored;
  fs::path folder = job.warm_start();
  if (!fs::is_directory(folder, ignored)) folder = folder.parent_path();
  if (!fs::exists(folder / "job.pbtxt", ignored)) return std::nullopt;
  Job saved;
  const JobSource source(folder / "job.pbtxt", saved);
  return saved;
}

std::vector<JobProblem> compare_with_warm_start(const Job& job) {
  std::error_code ignored;
  // Beside a file of another name, a job may be any job.
  const fs::path path = job.warm_start();
  const bool is_output = fs::is_directory(path, ignored) || path.filename() == "model.safetensors";
  if (!job.has_warm_start() || !job.has_model() || !is_output) return {};
  const std::optional<Job> saved = job_of_warm_start(job);
  if (!saved || !saved->has_model()) return {};

  std::vector<JobProblem> problems;
  std::string drifted;
  const auto before = inputs_of(*saved);
  for (const auto& [key, now] : inputs_of(job)) {
    const auto& [field, name] = key;
    if (!before.contains(key)) continue;
    const Input& then = before.at(key);
    if (now.place != then.place) {
      problems.push_back(
          {field, fmt::format("{} is number {} here, but number {} in the warm start's job.pbtxt, "
                              "so it would get other weights. List the names in that order.",
                              quote(name), now.place, then.place)});
    } else if (transform_of(now) != transform_of(then)) {
      problems.push_back(
          {field, fmt::format("the warm start was trained on {} with `{}`. Set that.", quote(name),
                              transform_of(then))});
    } else if (!now.statistics.empty() && now.statistics != then.statistics) {
      drifted = name;
    }
  }
  if (problems.empty() && !drifted.empty()) {
    log_warning(
        "the warm start was trained with another mean or stddev of {}. Leave both out to use its "
        "own",
        quote(drifted));
  }
  return problems;
}

}  // namespace lockstep
