#include "worker/report.h"

#include <fmt/core.h>

#include <cmath>

namespace lockstep {
namespace {

std::string number(std::optional<double> value) {
  return value && std::isfinite(*value) ? fmt::format("{:.9g}", *value) : "null";
}

}  // namespace

std::string to_json(const ScoreStatistics& evaluation) {
  return fmt::format(R"({{"rows": {}, "auc": {}, "logloss": {}}})", evaluation.rows(),
                     number(evaluation.auc()), number(evaluation.log_loss()));
}

std::string to_json(const Report& report) {
  const RowCounts& rows = report.rows;
  return fmt::format(
      R"({{"state": "SUCCEEDED", "device": "{}", "ranks": {}, "steps": {}, "restarts": {}, )"
      R"("samples_per_s": {:.0f}, )"
      R"("rows": {{"read": {}, "trained": {}, "rejected": {}, "dropped": {}}}, )"
      R"("train": {{"loss": {}}}, "eval": {}}})",
      report.device == DeviceKind::kCuda ? "cuda" : "cpu", report.ranks, report.steps,
      report.restarts, report.samples_per_s, rows.read, rows.trained, rows.rejected, rows.dropped,
      number(report.train_loss), report.evaluation ? to_json(*report.evaluation) : "null");
}

}  // namespace lockstep
