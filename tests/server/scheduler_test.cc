#include "server/scheduler.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "server/peer_addresses.h"
#include "tests/support/test.h"

namespace lockstep {
namespace {

using control::Outcome;
using std::chrono::milliseconds;
using std::chrono::seconds;

// A scheduler, and workers that obey it as supervisors do, on a clock of their own.
class Cluster {
 public:
  struct Worker {
    control::WorkerReport report;
    bool frozen = false;
    bool stalled = false;
  };

  uint64_t add_worker(const std::string& device = "cpu", const std::string& version = "1") {
    control::WorkerReport& report = workers[++last_id_].report;
    report.set_worker(last_id_);
    report.set_host("host");
    report.set_pid(static_cast<int>(last_id_));
    report.set_device(device);
    report.set_version(version);
    scheduler.hear(report, now);
    return last_id_;
  }

  void add_workers(int count) {
    for (int i = 0; i < count; ++i) add_worker();
  }

  void kill_worker(uint64_t id) {
    workers.erase(id);
    scheduler.disconnect(id, now);
  }

  int64_t submit(int ranks, int min_ranks = 0, int max_restarts = 3) {
    control::JobRecord record;
    record.mutable_submission()->set_ranks(ranks);
    record.set_group_base(scheduler.next_id() << 32);
    record.set_min_ranks(min_ranks);
    record.set_max_restarts(max_restarts);
    record.set_stall_seconds(30);
    record.set_wait_seconds(60);
    return scheduler.submit(record, now).status().id();
  }

  void end_trainer(uint64_t id, Outcome::Kind kind, const std::string& message = "") {
    Outcome& outcome = *workers.at(id).report.mutable_outcome();
    outcome.set_kind(kind);
    outcome.set_exit_status(kind == Outcome::FATAL ? 2 : 3);
    outcome.set_message(message);
    scheduler.hear(workers.at(id).report, now);
  }

  void pass(Clock::duration time) {
    for (const Time end = now + time; now < end;) {
      now += milliseconds(100);
      for (auto& [id, worker] : workers) obey(worker);
      scheduler.tick(now);
      for (const int64_t id : scheduler.take_changes()) stored_[id] = scheduler.jobs().at(id);
    }
  }

  void restart_coordinator() {
    for (const int64_t id : scheduler.take_changes()) stored_[id] = scheduler.jobs().at(id);
    std::vector<control::JobRecord> jobs;
    jobs.reserve(stored_.size());
    for (const auto& [id, job] : stored_) jobs.push_back(job);
    scheduler = Scheduler(jobs, now);
  }

  const control::JobRecord& record(int64_t id = 1) const { return scheduler.jobs().at(id); }
  const control::JobStatus& job(int64_t id = 1) const { return record(id).status(); }

  Time now = Time() + std::chrono::hours(1);
  Scheduler scheduler{{}, now};
  std::map<uint64_t, Worker> workers;

 private:
  void obey(Worker& worker) {
    if (worker.frozen) return;
    control::WorkerReport& report = worker.report;
    scheduler.hear(report, now);
    const control::Orders orders = scheduler.orders(report.worker());
    if (orders.assignment().group() != report.group()) {
      report.clear_trainer_pid();
      if (orders.has_assignment()) {
        report.set_group(orders.assignment().group());
        report.set_trainer_pid(1);
        report.clear_outcome();
        report.mutable_progress()->set_started(true);
      }
    } else if (orders.stop() && !report.has_outcome()) {
      report.mutable_outcome()->set_kind(Outcome::STOPPED);
    } else if (!worker.stalled) {
      report.mutable_progress()->set_activity(report.progress().activity() + 1);
    }
    scheduler.hear(report, now);
  }

  uint64_t last_id_ = 0;
  std::map<int64_t, control::JobRecord> stored_;
};

// Job 1 is running on workers 1 to 3, as ranks 0 to 2.
Cluster running(int workers = 3, int min_ranks = 0) {
  Cluster cluster;
  cluster.add_workers(workers);
  cluster.submit(3, min_ranks);
  cluster.pass(seconds(1));
  REQUIRE(cluster.job().state() == control::RUNNING);
  return cluster;
}

TEST_CASE("Jobs run in turn, each once it has its workers") {
  Cluster cluster;
  cluster.submit(2);
  cluster.submit(1);
  cluster.add_worker();
  cluster.pass(seconds(100));
  CHECK(cluster.job(1).message() == "waiting for workers: it has 1 of 2");
  CHECK(cluster.job(2).state() == control::QUEUED);
  cluster.add_worker();
  CHECK(cluster.job(1).generation() == 1);
  cluster.pass(seconds(1));
  cluster.end_trainer(1, Outcome::SUCCEEDED);
  cluster.end_trainer(2, Outcome::SUCCEEDED);
  cluster.pass(seconds(1));
  CHECK(cluster.job(1).state() == control::SUCCEEDED);
  CHECK(cluster.job(2).state() == control::RUNNING);
}

TEST_CASE("The cause outranks its effects, whichever is heard first") {
  Cluster cluster = running();
  cluster.end_trainer(1, Outcome::ERROR, "lost a peer");
  SECTION("bad input is not retried") {
    cluster.end_trainer(3, Outcome::FATAL, "a.csv:7: bad");
    cluster.pass(seconds(1));
    CHECK(cluster.job().state() == control::FAILED);
    CHECK(cluster.job().exit_status() == 2);
    CHECK(cluster.job().message() == "rank 2: a.csv:7: bad");
    CHECK(cluster.job().generation() == 1);
  }
  SECTION("a death is") {
    cluster.end_trainer(2, Outcome::LOST, "killed");
    cluster.pass(seconds(1));
    CHECK(cluster.job().state() == control::RUNNING);
    CHECK(cluster.job().faults(0) == "rank 1: killed");
  }
}

TEST_CASE("Restarts are counted from the last new checkpoint") {
  Cluster cluster = running();
  const auto fail = [&](int times) {
    for (int i = 0; i < times; ++i) {
      cluster.end_trainer(2, Outcome::LOST);
      cluster.pass(seconds(1));
    }
  };
  fail(3);
  cluster.workers[1].report.mutable_progress()->set_checkpoint_step(10);
  cluster.pass(seconds(1));
  fail(3);
  CHECK(cluster.job().state() == control::RUNNING);
  fail(1);
  CHECK(cluster.job().state() == control::FAILED);
  CHECK(cluster.job().restarts() == 6);
}

TEST_CASE("R2: a paused worker is replaced by a spare, and may join afresh") {
  Cluster cluster = running(4);
  cluster.workers[2].frozen = true;
  cluster.pass(seconds(2));
  CHECK(cluster.scheduler.status({}, cluster.now).straggler().rank() == 1);
  cluster.pass(seconds(4));
  CHECK(cluster.job().generation() == 2);
  CHECK_THAT(cluster.job().faults(0),
             ContainsSubstring("rank 1: its worker (pid 2 on host) is frozen"));
  cluster.workers[2].frozen = false;
  cluster.pass(seconds(1));
  CHECK_FALSE(cluster.scheduler.orders(2).has_assignment());
  cluster.kill_worker(4);
  cluster.pass(seconds(2));
  CHECK(cluster.scheduler.orders(2).assignment().generation() == 3);
}

TEST_CASE("R3: a stall names the rank and the file") {
  Cluster cluster = running();
  for (auto& [id, worker] : cluster.workers) worker.stalled = true;
  cluster.workers[3].report.mutable_progress()->set_waiting_seconds(30);
  cluster.workers[3].report.mutable_progress()->set_file("part-7");
  cluster.pass(seconds(29));
  CHECK(cluster.job().restarts() == 0);
  cluster.pass(seconds(2));
  CHECK_THAT(cluster.job().faults(0),
             ContainsSubstring("rank 2 has waited 30 s for data from part-7"));
}

TEST_CASE("R5: workers of different versions are refused, and listed") {
  Cluster cluster;
  cluster.add_worker("cpu", "0.1");
  cluster.add_worker("cpu", "0.2");
  cluster.submit(2);
  cluster.pass(seconds(2));
  CHECK(cluster.job().generation() == 0);
  CHECK(cluster.job().exit_status() == 2);
  CHECK_THAT(cluster.job().message(), ContainsSubstring("(pid 1): Lockstep 0.1 on cpu") &&
                                          ContainsSubstring("(pid 2): Lockstep 0.2 on cpu"));
}

TEST_CASE("A job shrinks to min_ranks, grows again, and fails below it") {
  Cluster cluster = running(3, 2);
  cluster.kill_worker(1);
  cluster.pass(seconds(3));
  CHECK(cluster.record().members_size() == 2);
  cluster.add_workers(2);
  cluster.pass(seconds(2));
  CHECK(cluster.record().members_size() == 3);
  CHECK(cluster.job().restarts() == 1);
  for (const int id : {2, 3, 4}) cluster.kill_worker(id);
  cluster.pass(seconds(59));
  CHECK(cluster.job().state() == control::RECOVERING);
  cluster.pass(seconds(5));
  CHECK_THAT(cluster.job().message(), ContainsSubstring("only 1 of the 2 workers"));
}

TEST_CASE("Neither the death nor a pause of the coordinator costs a generation") {
  Cluster cluster = running();
  cluster.restart_coordinator();
  cluster.pass(seconds(10));
  cluster.now += seconds(100);
  cluster.scheduler.tick(cluster.now);
  cluster.pass(seconds(10));
  CHECK(cluster.job().state() == control::RUNNING);
  CHECK(cluster.job().generation() == 1);
}

TEST_CASE("Stopping and cancelling") {
  Cluster cluster = running();
  cluster.submit(1);
  cluster.scheduler.request_stop(2, true, cluster.now);
  CHECK(cluster.job(2).state() == control::STOPPED);
  CHECK(cluster.job(1).state() == control::RUNNING);
  cluster.scheduler.request_stop(0, false, cluster.now);
  cluster.pass(seconds(1));
  CHECK(cluster.job(1).exit_status() == 4);
  CHECK_THROWS_AS(cluster.scheduler.request_stop(1, false, cluster.now), InputError);
  CHECK_THROWS_AS(cluster.scheduler.request_checkpoint(9), InputError);
}

TEST_CASE("A job that waits for its first workers has nothing to save") {
  Cluster cluster;
  cluster.submit(2);
  CHECK(cluster.job().state() == control::STARTING);
  CHECK_THROWS_WITH(cluster.scheduler.request_checkpoint(0), ContainsSubstring("has not begun"));
}

// Each worker is {its end, the coordinator's end, its host's links...}.
std::vector<std::string> addresses_of(const std::vector<std::vector<std::string>>& workers) {
  std::vector<control::WorkerReport> reports(workers.size());
  Workers members;
  for (const std::vector<std::string>& worker : workers) {
    control::WorkerReport& report = reports[members.size()];
    report.set_address(worker[0]);
    report.set_coordinator_address(worker[1]);
    report.mutable_links()->Add(worker.begin() + 2, worker.end());
    members.push_back(&report);
  }
  return peer_addresses(members);
}

TEST_CASE("R7: each host offers one link that the others can reach") {
  using Addresses = std::vector<std::string>;
  const Addresses shared{"10.1.0.1", "10.1.0.2"};
  // The coordinator's own host offers the link by which the others came.
  CHECK(addresses_of({{"10.9.0.1", "10.9.0.1", "10.9.0.1", "10.1.0.1"},
                      {"10.1.0.2", "10.1.0.1", "10.1.0.2"}}) == shared);
  // A forwarder's address is nobody's link.
  CHECK(addresses_of({{"127.0.0.1", "127.0.0.1", "10.9.0.1", "10.1.0.1"},
                      {"10.1.0.2", "10.96.0.7", "10.1.0.2"}}) == shared);
  // Both come through tunnels, and have Docker's bridge.
  CHECK(addresses_of({{"127.0.0.1", "127.0.0.1", "172.17.0.1", "10.9.1.1", "10.1.0.1"},
                      {"127.0.0.1", "127.0.0.1", "172.17.0.1", "10.9.2.1", "10.1.0.2"}}) == shared);
  // One host's workers came by two links.
  CHECK(addresses_of({{"127.0.0.1", "127.0.0.1", "10.2.0.1", "10.1.0.1"},
                      {"10.1.0.2", "10.1.0.1", "10.1.0.2", "10.2.0.2"},
                      {"10.2.0.2", "10.2.0.1", "10.1.0.2", "10.2.0.2"}}) ==
        Addresses{"10.1.0.1", "10.1.0.2", "10.1.0.2"});
  CHECK(addresses_of({{"10.1.0.1", "10.1.0.1", "10.1.0.1"}, {"::1", "::1", "10.1.0.1"}}) ==
        Addresses{"127.0.0.1", "127.0.0.1"});
}

void deal_fault(Cluster& cluster, std::mt19937& random) {
  const size_t kind = random() % 8;
  if (kind < 2 || cluster.workers.empty()) {
    cluster.add_worker();
    return;
  }
  auto& [id, worker] =
      *std::next(cluster.workers.begin(), static_cast<int>(random() % cluster.workers.size()));
  if (kind == 2) cluster.restart_coordinator();
  if (kind == 3) worker.frozen = !worker.frozen;
  if (kind == 4 && worker.report.trainer_pid() != 0) cluster.end_trainer(id, Outcome::LOST);
  if (kind == 5) cluster.scheduler.disconnect(id, cluster.now);
  if (kind == 6) cluster.kill_worker(uint64_t{id});
}

TEST_CASE("Under any faults a generation keeps one set of ranks, and the job ends up running") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Cluster cluster;
    cluster.submit(4, 2, 1000);
    std::map<int64_t, std::vector<uint64_t>> formed;
    for (int round = 0; round < 40 && !is_finished(cluster.job()); ++round) {
      deal_fault(cluster, random);
      cluster.pass(milliseconds(random() % 1400));
      const auto& members = cluster.record().members();
      if (members.empty()) continue;
      const std::vector<uint64_t> now(members.begin(), members.end());
      REQUIRE(formed.try_emplace(cluster.job().generation(), now).first->second == now);
      REQUIRE(formed.rbegin()->first == cluster.job().generation());
      REQUIRE(std::set(now.begin(), now.end()).size() == now.size());
      REQUIRE((now.size() >= 2 && now.size() <= 4));
    }
    for (auto& [id, worker] : cluster.workers) worker.frozen = false;
    cluster.add_workers(4);
    cluster.pass(seconds(10));
    REQUIRE(cluster.job().state() == control::RUNNING);
    REQUIRE(cluster.record().members_size() == 4);
    REQUIRE(std::ranges::count_if(cluster.workers, [](const auto& entry) {
              return entry.second.report.trainer_pid() != 0;
            }) == 4);
  }
}

}  // namespace
}  // namespace lockstep
