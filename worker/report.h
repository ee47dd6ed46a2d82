#pragma once

#include <optional>
#include <string>

#include "core/target.h"
#include "worker/feed/batch_source.h"
#include "worker/metrics/score_statistics.h"

namespace lockstep {

inline constexpr const char* kReportFileName = "report.json";

struct Report {
  DeviceKind device = DeviceKind::kCpu;
  int ranks = 1;
  int64_t steps = 0;
  int restarts = 0;
  double samples_per_s = 0;
  RowCounts rows;
  // The last epoch's mean.
  double train_loss = 0;
  std::optional<ScoreStatistics> evaluation;
};

// One line of JSON each.
std::string to_json(const Report& report);
std::string to_json(const ScoreStatistics& evaluation);

}  // namespace lockstep
