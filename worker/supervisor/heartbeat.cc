#include "worker/supervisor/heartbeat.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "base/error.h"
#include "base/process.h"
#include "rpc/limits.h"

namespace lockstep {
namespace {

constexpr auto kBeat = std::chrono::milliseconds(100);
constexpr auto kFirstOrdersLimit = std::chrono::seconds(60);
constexpr auto kLastFilesLimit = std::chrono::seconds(20);
constexpr double kRateWindowSeconds = 1;

const char* name_of(Phase phase) {
  constexpr std::array kNames = {"compiling", "training", "evaluating", "saving", "waiting"};
  return kNames.at(static_cast<size_t>(phase));
}

}  // namespace

// When the supervisor dies, a stopped trainer must wake, to see its channel close and end its
// filters.
Heartbeat::Heartbeat(Supervision& supervision)
    : supervision_(supervision), channel_(follow_parent(SIGCONT)) {
  const Deadline deadline = after(kFirstOrdersLimit);
  while (!channel_.receive(first_orders_)) {
    if (channel_.closed() || Clock::now() > deadline) {
      throw InputError("a trainer takes its orders from a worker; use `lockstep run`");
    }
    signals_.wait(kBeat, {channel_.descriptor()});
  }
  files_.emplace(first_orders_.assignment(), supervision_, [this] { signals_.wake(); });
  thread_ = std::thread([this] { keep_beating(); });
}

Heartbeat::~Heartbeat() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  signals_.wake();
  thread_.join();
}

void Heartbeat::enter(const std::string& phase) {
  const std::lock_guard lock(mutex_);
  phase_ = phase;
  ++activity_;
  signals_.wake();
}

void Heartbeat::observe(const Progress& progress) {
  const std::lock_guard lock(mutex_);
  if (!progress_ || progress_->phase != progress.phase) {
    phase_ = name_of(progress.phase);
    signals_.wake();
  }
  // The first step is reported at once.
  if (progress_ && progress.step > progress_->step && !std::exchange(stepped_, true)) {
    signals_.wake();
  }
  progress_ = progress;
  ++activity_;
  if (first_orders_.assignment().rank() == 0) sampler_.observe(progress, Clock::now());
}

void Heartbeat::finish(const control::Outcome& outcome) {
  std::unique_lock lock(mutex_);
  if (outcome.kind() >= control::Outcome::STOPPED) phase_ = "done";
  sampler_.flush();
  outcome_ = outcome;
  last_files_ = after(kLastFilesLimit);
  signals_.wake();
  // The supervisor bounds this wait: it releases us or kills us, and its death ends us.
  changed_.wait(lock, [&] { return released_; });
}

void Heartbeat::keep_beating() {
  while (true) {
    take_orders();
    const control::TrainerReport report = make_report();
    // Reports do not pile up behind a frozen supervisor.
    if (channel_.flush()) channel_.send(report);
    signals_.wait(kBeat, {channel_.descriptor()});
    const std::lock_guard lock(mutex_);
    if (closing_) return;
  }
}

void Heartbeat::take_orders() {
  if (signals_.stop_requests() > 0) supervision_.stop_requested = true;
  for (control::TrainerOrders orders; channel_.receive(orders);) {
    if (orders.stop()) supervision_.stop_requested = true;
    supervision_.checkpoints_requested =
        std::max(supervision_.checkpoints_requested.load(), orders.checkpoints_requested());
    const std::lock_guard lock(mutex_);
    released_ = released_ || orders.release();
    changed_.notify_all();
  }
  if (channel_.closed()) die_with_descendants();
}

control::TrainerReport Heartbeat::make_report() {
  control::TrainerReport report;
  std::unique_lock lock(mutex_);
  RankFiles& files = files_.value();
  files.add(sampler_.take_points());
  if (outcome_.kind() != control::Outcome::NONE) {
    // The supervisor may end the process once it has the outcome.
    files.close(outcome_.kind() == control::Outcome::SUCCEEDED);
    if (files.is_closed() || Clock::now() > last_files_) *report.mutable_outcome() = outcome_;
  }
  const Progress progress = progress_.value_or(Progress{});
  const int64_t activity = activity_ + supervision_.chores_done;
  const bool active = activity != reported_.activity();
  reported_.set_phase(phase_);
  reported_.set_activity(activity);
  lock.unlock();

  const int64_t first_step = supervision_.first_step;
  reported_.set_started(first_step >= 0);
  reported_.set_epoch(progress.epoch + 1);
  reported_.set_step(std::max(progress.step, first_step));
  reported_.set_rows(progress.rows);
  reported_.set_loss(progress.loss);
  reported_.set_fraction(progress.fraction);
  reported_.set_checkpoints_served(supervision_.checkpoints_served);
  reported_.set_checkpoint_step(supervision_.checkpoint_step);
  reported_.set_snapshot_step(supervision_.snapshot_step);
  reported_.set_checkpoint_pause_seconds(supervision_.checkpoint_pause_seconds);
  if (const auto partitions = files.take_partitions())
    *reported_.mutable_partitions() = *partitions;
  measure(active);
  *report.mutable_progress() = reported_;
  return report;
}

void Heartbeat::measure(bool active) {
  const InputState input = supervision_.input();
  const Sample now{Clock::now(), reported_.rows(), input.seconds_waiting};
  if (active) last_active_ = now;
  reported_.set_memory_bytes(resident_bytes());
  reported_.set_file(shortened(input.file, kMaxLineBytes));
  reported_.set_data_wait_seconds(std::max(reported_.data_wait_seconds(), now.seconds_waiting));
  reported_.set_waiting_seconds(std::max(0.0, now.seconds_waiting - last_active_.seconds_waiting));

  const double seconds = seconds_since(window_start_.time);
  const bool window_full = seconds >= kRateWindowSeconds;
  // A resumed rank's rows jump when it first reports, so no rate starts from 0 rows.
  if (window_start_.rows > 0 && (window_full || reported_.samples_per_s() == 0)) {
    reported_.set_samples_per_s(static_cast<double>(now.rows - window_start_.rows) / seconds);
  }
  if (window_full) {
    reported_.set_data_wait_share(
        std::clamp((now.seconds_waiting - window_start_.seconds_waiting) / seconds, 0.0, 1.0));
  }
  if (window_full || (window_start_.rows == 0 && now.rows > 0)) window_start_ = now;
}

}  // namespace lockstep
