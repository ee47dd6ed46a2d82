#include "worker/control/metrics_log.h"

#include <fcntl.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "worker/rank.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

constexpr auto kLongestGap = std::chrono::seconds(5);
// A point is due when the step count has grown by one part in this many.
constexpr int64_t kGrowthParts = 32;

}  // namespace

void MetricsSampler::observe(const Progress& progress, Clock::time_point now) {
  if (progress.phase != Phase::kTraining) flush();
  if (progress.phase != Phase::kTraining || progress.step <= latest_.step) return;
  const bool first = latest_.step == 0;
  latest_ = {progress.step, progress.epoch, progress.rows};
  latest_time_ = now;
  if (first) {
    last_ = latest_;
    last_time_ = now;
  }
  loss_sum_ += progress.loss;
  ++losses_;
  if (first || progress.step - last_.step > last_.step / kGrowthParts ||
      now - last_time_ >= kLongestGap) {
    flush();
  }
}

void MetricsSampler::flush() {
  if (losses_ == 0) return;
  const double seconds = std::chrono::duration<double>(latest_time_ - last_time_).count();
  latest_.loss = loss_sum_ / static_cast<double>(losses_);
  if (seconds > 0) latest_.samples_per_s = static_cast<double>(latest_.rows - last_.rows) / seconds;
  points_.push_back(latest_);
  last_ = latest_;
  last_time_ = latest_time_;
  loss_sum_ = 0;
  losses_ = 0;
}

MetricsLog::MetricsLog(const std::string& output, const std::string& staging, int64_t resumed_step)
    : path_(output + "/metrics.jsonl") {
  std::string kept;
  std::ifstream earlier(path_);
  for (std::string line; std::getline(earlier, line);) {
    const Json point = Json::parse(line, nullptr, false);
    if (point.contains("step") && point["step"] <= resumed_step && !point.contains("eval")) {
      kept += line + "\n";
    }
  }
  const std::string fresh = staging + "/metrics.jsonl";
  file_ = open_for_writing(fresh, O_TRUNC);
  write_all(file_, kept, path_);
  std::filesystem::rename(fresh, path_);
  events_.emplace(output + "/tensorboard", resumed_step);
}

void MetricsLog::add(const MetricsPoint& point) {
  Json line = {
      {"step", point.step}, {"epoch", point.epoch + 1}, {"rows", point.rows}, {"loss", point.loss}};
  Scalars scalars = {{"train/loss", point.loss}};
  if (point.samples_per_s > 0) {
    line["samples_per_s"] = std::round(point.samples_per_s);
    scalars.emplace_back("train/samples_per_s", point.samples_per_s);
  }
  write_all(file_, line.dump() + "\n", path_);
  if (events_) events_->add(point.step, scalars);
}

void MetricsLog::add_evaluation(const std::string& report) {
  const Json parsed = Json::parse(report, nullptr, false);
  if (!parsed.contains("eval") || !parsed["eval"].is_object()) return;
  const int64_t step = parsed.value("steps", int64_t{0});
  write_all(file_, Json{{"step", step}, {"eval", parsed["eval"]}}.dump() + "\n", path_);
  Scalars scalars;
  for (const char* name : {"auc", "logloss"}) {
    const Json value = parsed["eval"].value(name, Json());
    if (value.is_number()) scalars.emplace_back(std::string("eval/") + name, value.get<double>());
  }
  if (events_) events_->add(step, scalars);
}

}  // namespace lockstep
