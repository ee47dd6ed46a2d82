#include "worker/supervisor/trainer_process.h"

#include <unistd.h>

#include "base/host_limits.h"
#include "base/log.h"
#include "base/output_folder.h"
#include "base/process.h"
#include "base/utf8.h"
#include "comm/backends/backend.h"
#include "job/rules.h"
#include "proto/job.pb.h"
#include "rpc/client.h"
#include "rpc/messages.h"
#include "worker/run_rank.h"
#include "worker/supervisor/heartbeat.h"
#include "worker/supervisor/policy.h"

namespace lockstep {
namespace {

// One ring's ids, through the coordinator.
class RelayedIds : public IdExchange {
 public:
  RelayedIds(const control::TrainerOrders& orders, int ring)
      : client_({.address = orders.endpoint().address(), .token = orders.endpoint().token()}) {
    scope_.set_job_id(orders.assignment().job_id());
    scope_.set_generation(orders.assignment().generation());
    scope_.set_ring(ring);
  }

  void publish(const std::string& key, const std::string& id, Deadline deadline) override {
    control::RelayRequest request = request_for(key);
    request.set_id(id);
    client_.relay(request, deadline);
  }

  std::string fetch(const std::string& key, Deadline deadline) override {
    return client_.relay(request_for(key), deadline).id();
  }

  std::vector<std::string> fetch_all(const std::string& prefix, int ranks,
                                     Deadline deadline) override {
    std::vector<std::string> ids;
    while (std::ssize(ids) < ranks) {
      control::RelayRequest request = request_for(prefix + std::to_string(ids.size()));
      for (int64_t rank = std::ssize(ids) + 1; rank < ranks; ++rank)
        request.add_more_keys(prefix + std::to_string(rank));
      const control::RelayReply reply = client_.relay(request, deadline);
      ids.push_back(reply.id());
      ids.insert(ids.end(), reply.more_ids().begin(), reply.more_ids().end());
    }
    return ids;
  }

 private:
  control::RelayRequest request_for(const std::string& key) const {
    control::RelayRequest request = scope_;
    request.set_key(key);
    return request;
  }

  Client client_;
  control::RelayRequest scope_;
};

class TrainerProcess {
 public:
  ExitStatus run() {
    control::Outcome outcome;
    try {
      outcome.set_report(valid_utf8(train()));
      outcome.set_kind(control::Outcome::SUCCEEDED);
    } catch (...) {
      outcome = logged_outcome();
    }
    finish(outcome);
    return static_cast<ExitStatus>(outcome.exit_status());
  }

 private:
  static control::Outcome logged_outcome() {
    control::Outcome outcome = current_outcome();
    if (outcome.kind() != control::Outcome::STOPPED) log_error("{}", Lines(outcome.message()));
    return outcome;
  }

  // After a fault, the supervisor ends the process here.
  void finish(const control::Outcome& outcome) {
    (void)std::fflush(stdout);
    heartbeat_.finish(outcome);
  }

  std::string train() {
    const control::TrainerOrders& orders = heartbeat_.orders();
    const control::Assignment& assignment = orders.assignment();
    for (const std::string& warning : limit_warnings(raise_host_limits())) {
      if (assignment.generation() == 1) log_warning("{}", warning);
    }
    Job sent;
    expect(sent.ParseFromString(assignment.job()),
           "the coordinator sends a job that it has parsed");
    const Job job = permitted_job(orders.policy(), sent, assignment.output());

    device_ = open_device(choose_device(parse_device_request(orders.device())));
    log_info("generation {}: rank {} of {} on {} (pid {})", assignment.generation(),
             assignment.rank(), assignment.ranks(), device_->description(), getpid());
    if (assignment.ranks() > 1) connect_ranks(job);
    heartbeat_.enter("compiling");
    RankContext context{.group = HostGroup(*device_, communicator_.get()),
                        .supervision = supervision_};
    context.output = OutputFolder(assignment.output());
    context.on_progress = [this](const Progress& progress) { heartbeat_.observe(progress); };
    context.on_fault = [this] { finish(logged_outcome()); };
    context.check_path = [&orders](const std::string& path) { check_path(orders.policy(), path); };
    context.staging = OutputFolder(assignment.staging());
    if (orders.has_snapshot_memory()) context.snapshot_memory = kInheritedDescriptor;
    context.restarts = assignment.restarts();
    context.rules = rules_of(job.data());
    return run_rank(job, context);
  }

  void connect_ranks(const Job& job) {
    heartbeat_.enter("connecting");
    const control::Assignment& assignment = heartbeat_.orders().assignment();
    CommunicatorOptions options{
        .rank = assignment.rank(), .size = assignment.ranks(), .address = assignment.address()};
    // The stall watchdog can name the cause, so it must come first.
    options.peer_timeout += std::chrono::seconds(static_cast<int>(job.recovery().stall_seconds()));
    communicator_ = connect_with_rings(*device_, options, [this](int ring) {
      return std::make_unique<RelayedIds>(heartbeat_.orders(), ring);
    });
  }

  Supervision supervision_;
  Heartbeat heartbeat_{supervision_};
  std::unique_ptr<Device> device_;
  std::unique_ptr<Communicator> communicator_;
};

}  // namespace

ExitStatus run_trainer_process() { return TrainerProcess().run(); }

}  // namespace lockstep
