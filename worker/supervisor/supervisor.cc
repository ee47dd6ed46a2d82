#include "worker/supervisor/supervisor.h"

#include <unistd.h>

#include "base/address.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/token.h"
#include "base/version.h"
#include "rpc/limits.h"
#include "rpc/link.h"
#include "rpc/messages.h"
#include "worker/supervisor/snapshot_memory.h"
#include "worker/supervisor/supervised_trainer.h"

namespace lockstep {
namespace {

constexpr auto kTick = std::chrono::milliseconds(100);
constexpr auto kIdleHeartbeat = std::chrono::milliseconds(500);
// How long a worker that is leaving waits for the coordinator to hear that its trainer has stopped.
constexpr auto kFarewellLimit = std::chrono::seconds(10);

control::WorkerReport first_report(const SupervisorOptions& options) {
  control::WorkerReport report;
  report.set_worker(random_id());
  report.set_host(shortened(host_name(), kMaxNameBytes));
  report.set_pid(getpid());
  for (const std::string& link : link_addresses()) {
    if (report.links_size() < kMaxLinks) report.add_links(link);
  }
  report.set_device(options.device);
  report.set_version(std::string(version()));
  report.set_order(options.order);
  return report;
}

class Supervisor {
 public:
  explicit Supervisor(const SupervisorOptions& options)
      : options_(options), report_(first_report(options)), link_(options.coordinator, report_) {}
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() { forget_trainer(); }

  ExitStatus run() {
    while (signals_.stop_requests() == 0) tick();
    if (!trainer_) return ExitStatus::kDone;
    log_info("saving the job before leaving; a second signal leaves at once");
    report_.set_leaving(true);
    std::optional<Deadline> farewell;
    while (trainer_ && signals_.stop_requests() < 2) {
      tick();
      if (report_.has_outcome() && !farewell) farewell = after(kFarewellLimit);
      if (farewell && Clock::now() > *farewell) break;
    }
    switch (report_.outcome().kind()) {
      case control::Outcome::SUCCEEDED: return ExitStatus::kDone;
      case control::Outcome::STOPPED: return ExitStatus::kStopped;
      default: throw RunError("left without saving; the job goes on from its last checkpoint");
    }
  }

 private:
  void tick() {
    if (auto news = link_.receive()) news_ = std::move(*news);
    const control::Orders& orders = news_.orders;
    if (trainer_) {
      if (orders.assignment().group() != report_.group()) trainer_->dismiss();
      trainer_->order(orders.stop() || report_.leaving(), orders.checkpoints_requested());
      if (!trainer_->poll(report_)) forget_trainer();
    }
    if (!trainer_ && !report_.leaving() && orders.has_assignment() &&
        orders.assignment().group() != report_.group()) {
      start_trainer();
    }
    if (!trainer_) snapshot_.tend(report_.outcome());
    send_report();
    if (options_.on_tick) options_.on_tick();
    if (report_.leaving() && !trainer_) return;
    signals_.wait(kTick, {link_.descriptor(), trainer_ ? trainer_->descriptor() : -1});
  }

  void start_trainer() {
    const control::Assignment& assignment = news_.orders.assignment();
    log_info("job {}, generation {}: rank {} of {}", assignment.job_id(), assignment.generation(),
             assignment.rank(), assignment.ranks());
    report_.set_group(assignment.group());
    report_.clear_progress();
    report_.clear_outcome();
    control::TrainerOrders orders;
    *orders.mutable_assignment() = assignment;
    orders.mutable_endpoint()->set_address(news_.route.target);
    orders.mutable_endpoint()->set_token(news_.route.token);
    orders.set_device(options_.device);
    *orders.mutable_policy() = options_.policy;
    try {
      const int snapshot = snapshot_.for_trainer(assignment);
      orders.set_has_snapshot_memory(snapshot >= 0);
      trainer_.emplace(orders, snapshot);
      trainer_->poll(report_);
    } catch (...) {
      *report_.mutable_outcome() = current_outcome();
    }
  }

  void forget_trainer() {
    trainer_.reset();
    reaper_.kill_all_but({});
    report_.clear_trainer_pid();
    report_.clear_silent_seconds();
  }

  void send_report() {
    const bool new_outcome =
        report_.has_outcome() && (!sent_.has_outcome() || sent_.group() != report_.group());
    if (new_outcome && report_.outcome().kind() < control::Outcome::STOPPED) {
      log_warning("{}", Lines(report_.outcome().message()));
    }
    const bool urgent = new_outcome || report_.trainer_pid() != sent_.trainer_pid() ||
                        report_.progress().phase() != sent_.progress().phase();
    if (!urgent && Clock::now() < next_heartbeat_) return;
    sent_ = report_;
    link_.send(report_);
    next_heartbeat_ = after(trainer_ ? kTick / 2 : kIdleHeartbeat);
  }

  const SupervisorOptions& options_;
  Signals signals_;
  Reaper reaper_;
  control::WorkerReport report_;
  control::WorkerReport sent_;
  Deadline next_heartbeat_;
  CoordinatorLink link_;
  CoordinatorLink::News news_;
  SnapshotMemory snapshot_;
  std::optional<SupervisedTrainer> trainer_;
};

}  // namespace

ExitStatus supervise(const SupervisorOptions& options) { return Supervisor(options).run(); }

}  // namespace lockstep
