#include "worker/supervisor/rank_files.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/output_folder.h"
#include "base/retention.h"

namespace lockstep {

RankFiles::RankFiles(const control::Assignment& assignment, const Supervision& supervision,
                     std::function<void()> on_closed)
    : assignment_(assignment),
      supervision_(supervision),
      on_closed_(std::move(on_closed)),
      thread_([this](const std::stop_token& stop) { keep_tending(stop); }) {}

void RankFiles::add(std::vector<MetricsPoint> points) {
  if (points.empty()) return;
  const std::lock_guard lock(mutex_);
  std::ranges::move(points, std::back_inserter(points_));
  changed_.notify_all();
}

void RankFiles::close(bool succeeded) {
  const std::lock_guard lock(mutex_);
  succeeded_ = succeeded;
  changed_.notify_all();
}

bool RankFiles::is_closed() const {
  const std::lock_guard lock(mutex_);
  return is_closed_;
}

std::optional<control::PartitionStatus> RankFiles::take_partitions() {
  const std::lock_guard lock(mutex_);
  return std::exchange(partitions_, std::nullopt);
}

void RankFiles::keep_tending(const std::stop_token& stop) {
  constexpr auto kInterval = std::chrono::milliseconds(50);
  int64_t ledgers_read = 0;
  std::unique_lock lock(mutex_);
  while (!is_closed_ && !stop.stop_requested()) {
    changed_.wait_for(lock, stop, kInterval, [&] { return succeeded_ || !points_.empty(); });
    const std::vector<MetricsPoint> points = std::exchange(points_, {});
    const std::optional<bool> succeeded = succeeded_;
    lock.unlock();
    write_metrics(points, succeeded.value_or(false));
    rotate_own_log();
    const int64_t ledgers = supervision_.ledgers_written;
    const auto partitions = std::exchange(ledgers_read, ledgers) == ledgers
                                ? std::nullopt
                                : read_partition_status(assignment_.output());
    lock.lock();
    if (partitions) partitions_ = partitions;
    is_closed_ = succeeded.has_value();
  }
  lock.unlock();
  on_closed_();
}

void RankFiles::write_metrics(const std::vector<MetricsPoint>& points, bool succeeded) {
  if (assignment_.rank() != 0 || has_failed_ || (points.empty() && !succeeded)) return;
  try {
    if (!metrics_) {
      metrics_.emplace(OutputFolder(assignment_.output()), OutputFolder(assignment_.staging()),
                       std::max<int64_t>(supervision_.first_step, 0));
    }
    for (const MetricsPoint& point : points) metrics_->add(point);
  } catch (...) {
    log_warning("no more metrics are written: {}", current_error().what());
    has_failed_ = true;
  }
}

}  // namespace lockstep
