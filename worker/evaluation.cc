#include "worker/evaluation.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "comm/host_collectives.h"
#include "core/error.h"
#include "core/log.h"
#include "core/suggest.h"
#include "proto/job.pb.h"
#include "worker/observers/observer.h"

namespace lockstep {
namespace {

constexpr auto kPeerTimeout = std::chrono::minutes(30);

// A batched f32 output.
struct RowValues {
  RowValues(const CommittedStep& step, const char* name) {
    const PlanOutput& output = step.plan.output(name);
    expect(output.type.batched && output.type.dtype == DType::kF32, "an output is not f32 rows");
    values = reinterpret_cast<const float*>(step.outputs + output.offset);
    width = output.type.elements() / output.type.dims[0];
  }

  std::span<const float> row(int64_t index) const {
    return {values + index * width, values + (index + 1) * width};
  }

  const float* values;
  int64_t width;
};

void warn_of_missing_class(const ScoreStatistics& statistics,
                           const std::vector<std::string>& seen) {
  std::set<std::string> values;
  for (const std::string& lines : seen) {
    for (size_t begin = 0, end = 0; begin < lines.size(); begin = end + 1) {
      end = lines.find('\n', begin);
      values.insert(lines.substr(begin, end - begin));
    }
  }
  log_warning(
      "AUC is undefined, because {} evaluation row is positive. Label values seen: {}. "
      "Check data.label",
      statistics.positives() == 0 ? "no" : "every", fmt::join(values, ", "));
}

void warn_of_nan(int64_t rows, std::string_view consequence) {
  if (rows == 0) return;
  log_warning(
      "{} rows score NaN, {}. Look for huge dense values with `lockstep check`, and scale them "
      "with `transform: LOG1P`",
      rows, consequence);
}

}  // namespace

Placement placement_of(const Device& device, const Communicator* communicator) {
  return {device.kind(), communicator ? communicator->rank() : 0,
          communicator ? communicator->size() : 1};
}

Scorer::Scorer(const Job& job, const Program& program, Mode mode, Device& device,
               Communicator* communicator, State& state)
    : job_(job),
      device_(device),
      communicator_(communicator),
      feed_options_(feed_options(job, program, mode, placement_of(device, communicator), device)),
      trainer_(program, trainer_options(job, program, mode, placement_of(device, communicator)),
               device, communicator, state) {}

void Scorer::run(const std::function<void(const CommittedStep&)>& observe) {
  feed_ = std::make_unique<Feed>(job_.data(), feed_options_);
  trainer_.run(*feed_, {.observe = observe});
  feed_->finish_epoch();
}

ScoreStatistics Scorer::evaluate(const std::function<void()>& tick) {
  ScoreStatistics own;
  run([&](const CommittedStep& step) {
    const RowValues scores(step, kScoresOutput);
    const RowValues labels(step, kLabelsOutput);
    for (int64_t row = 0; row < step.batch.rows; ++row) {
      own.add(scores.row(row).back(), labels.row(row).back() > 0);
    }
    if (tick) tick();
  });
  const auto gather = [&](const std::string& bytes) {
    return all_gather_bytes(device_, communicator_, bytes, after(kPeerTimeout));
  };
  ScoreStatistics all;
  for (const std::string& part : gather(own.serialize())) all.merge(part);
  if (all.rows() == 0) {
    throw InputError("there are no rows to evaluate in {}{}. Check the file and any filter.",
                     feed_options_.files.at(0),
                     feed_options_.files.size() > 1 ? " and the rest" : "");
  }
  if (feed_options_.rank == 0) warn_of_nan(all.nan_scores(), "so AUC and log loss are null");
  if (all.positives() == 0 || all.positives() == all.rows()) {
    std::string lines;
    for (const std::string& value : feed_->label_values()) lines += quote(value) + '\n';
    const std::vector<std::string> seen = gather(lines);
    if (feed_options_.rank == 0) warn_of_missing_class(all, seen);
  }
  return all;
}

void Scorer::predict(const std::function<void(std::span<const float>)>& take_row) {
  const Observers observers = prediction_observers(job_);
  int64_t steps = 0;
  int64_t nan_rows = 0;
  run([&](const CommittedStep& step) {
    for (const auto& observer : observers) observer->observe(step, steps);
    ++steps;
    const RowValues scores(step, kScoresOutput);
    for (int64_t row = 0; row < step.batch.rows; ++row) {
      take_row(scores.row(row));
      nan_rows += std::isnan(scores.row(row).back()) ? 1 : 0;
    }
  });
  warn_of_nan(nan_rows, "and are printed as nan");
  for (const auto& observer : observers) observer->finish();
}

}  // namespace lockstep
