// The files that a trainer tends beside its work: the metrics, its log, and the partitions' status.
// They have a thread of their own, so that a file system which stalls does not stop the heartbeat.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "proto/control.pb.h"
#include "worker/rank/context.h"
#include "worker/supervisor/metrics_log.h"
#include "worker/supervisor/partition_status.h"

namespace lockstep {

class RankFiles {
 public:
  // Both must outlive it. The thread calls `on_closed` after its last round.
  RankFiles(const control::Assignment& assignment, const Supervision& supervision,
            std::function<void()> on_closed);

  void add(std::vector<MetricsPoint> points);
  // Asks for a last round. A job that has succeeded gets metrics files even if it has no points.
  void close(bool succeeded);
  bool is_closed() const;
  // Nothing unless it has changed.
  std::optional<control::PartitionStatus> take_partitions();

 private:
  void keep_tending(const std::stop_token& stop);
  void write_metrics(const std::vector<MetricsPoint>& points, bool succeeded);

  const control::Assignment& assignment_;
  const Supervision& supervision_;
  std::function<void()> on_closed_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<MetricsPoint> points_;
  std::optional<bool> succeeded_;
  bool is_closed_ = false;
  std::optional<control::PartitionStatus> partitions_;

  // For the thread alone.
  std::optional<MetricsLog> metrics_;
  bool has_failed_ = false;

  std::jthread thread_;
};

}  // namespace lockstep
