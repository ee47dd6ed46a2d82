// Each of the coordinator's limits, at its value and just past it.
#include <algorithm>
#include <filesystem>
#include <functional>

#include "base/error.h"
#include "base/host_limits.h"
#include "proto/job.pb.h"
#include "rpc/limits.h"
#include "rpc/messages.h"
#include "server/job_store.h"
#include "server/rendezvous.h"
#include "server/scheduler.h"
#include "tests/server/fixture.h"

namespace lockstep {
namespace {

using control::WorkerReport;
using test::FakeWorker;
using test::Fixture;
using test::soon;

// A path of that many bytes below `folder`, in names that a file system takes.
std::string path_of_size(std::string folder, size_t bytes) {
  while (bytes - folder.size() > 200) folder += '/' + std::string(100, 'd');
  return folder + '/' + std::string(bytes - folder.size() - 1, 'd');
}

control::JobRecord stored_job(int64_t id, control::JobState state, const std::string& folder) {
  control::JobRecord job;
  job.mutable_status()->set_id(id);
  job.mutable_status()->set_state(state);
  job.mutable_status()->set_output(fmt::format("{}/{}", folder, id));
  return job;
}

// Replaces the fixture's coordinator by one that finds these jobs.
void restart_with(Fixture& fixture, const std::vector<control::JobRecord>& jobs) {
  fixture.server.reset();
  {
    JobStore store(fixture.folder + "/coordinator.db", false);
    for (const control::JobRecord& job : jobs) store.save(job);
  }
  fixture.server.emplace(fixture.options);
}

TEST_CASE("Shortened text is whole UTF-8 within its limit") {
  CHECK(shortened("abcdefgh", 8) == "abcdefgh");
  CHECK(shortened("abcdefghi", 8) == "abcde...");
  CHECK(shortened("ééééé", 8) == "éé...");
  CHECK(shortened("\xff\xff", 8) == "\\xff\\xff");
  CHECK(shortened("\xff\xff\xff", 8) == "\\xff\\...");
}

TEST_CASE("A job of 16 MiB reaches its worker, and a larger one is refused before it is sent") {
  Fixture fixture;
  FakeWorker worker(fixture.folder, 0);
  Job job;
  job.mutable_data()->add_train(std::string((16 << 20) - 1000, 'x'));
  fixture.client.submit(make_submission(job, fixture.folder + "/out", 1), soon());
  CHECK((worker.await(1).job() == job.SerializeAsString()));

  job.mutable_data()->add_eval(std::string(1000, 'x'));
  CHECK_THROWS_WITH(make_submission(job, fixture.folder + "/out", 1),
                    ContainsSubstring("its 2 data files, and a coordinator accepts 16 MiB"));
}

TEST_CASE("A submission has at most 4,096 ranks, and a name of 256 bytes") {
  Fixture fixture;
  CHECK_THROWS_WITH(fixture.submit(4097), "`ranks` must be from 0 to 4096, not 4097");
  CHECK_THROWS_WITH(fixture.submit(-1), "`ranks` must be from 0 to 4096, not -1");
  const auto submit_named = [&](size_t bytes) {
    Job job;
    job.set_name(std::string(bytes, 'n'));
    return fixture.client.submit(make_submission(job, fixture.folder + "/out", 4096), soon());
  };
  CHECK_THROWS_WITH(submit_named(257), ContainsSubstring("`name` has 257 bytes"));
  CHECK_FALSE(std::filesystem::exists(fixture.folder + "/out"));
  CHECK(submit_named(256).name().size() == 256);
}

TEST_CASE("A state or output folder has a path of at most 480 bytes") {
  Fixture fixture;
  const std::string base = std::filesystem::canonical(fixture.folder);
  const std::string too_long = path_of_size(base, 481);
  CHECK_THROWS_WITH(make_submission({}, too_long, 1), ContainsSubstring("path of 481 bytes"));
  control::Submission unchecked;
  unchecked.set_output(too_long);
  CHECK_THROWS_WITH(fixture.client.submit(unchecked, soon()),
                    "`output` has 481 bytes, and the limit is 480");
  ServerOptions options = fixture.options;
  options.folder = too_long;
  CHECK_THROWS_WITH(Server(options), ContainsSubstring("path of 481 bytes"));
  CHECK_FALSE(std::filesystem::exists(too_long));

  options.folder = path_of_size(base, 480);
  const Server server(options);
  Client client({.folder = options.folder});
  CHECK(client.submit(make_submission({}, options.folder, 1), soon()).id() == 1);
}

TEST_CASE("The queue holds 1,000 jobs") {
  raise_host_limits();
  Fixture fixture;
  std::vector<control::JobRecord> jobs;
  for (int id = 1; id <= 1000; ++id)
    jobs.push_back(stored_job(id, control::QUEUED, fixture.folder));
  restart_with(fixture, jobs);
  CHECK_THROWS_WITH(fixture.submit(1), ContainsSubstring("the queue is full, with 1000 jobs"));
  CHECK_THROWS_AS(fixture.submit(1), RunError);
  CHECK_FALSE(std::filesystem::exists(fixture.folder + "/out"));
  fixture.client.stop(500, true, soon());
  CHECK(fixture.submit(1).id() == 1001);
}

TEST_CASE("The latest 10,000 finished jobs are kept, and unfinished ones however old") {
  Fixture fixture;
  std::vector<control::JobRecord> jobs = {stored_job(1, control::QUEUED, fixture.folder)};
  for (int id = 2; id <= 10'003; ++id) jobs.push_back(stored_job(id, control::FAILED, "/out"));
  jobs.back().mutable_status()->set_message(std::string(5000, 'm'));
  restart_with(fixture, jobs);
  CHECK(fixture.submit(1).id() == 10'004);

  control::StatusRequest request;
  request.set_list_jobs(true);
  request.set_job_id(10'003);
  const control::ClusterStatus status = fixture.client.status(request, soon());
  REQUIRE(status.jobs_size() == 10'002);
  CHECK(status.jobs(0).id() == 1);
  CHECK(status.jobs(1).id() == 4);
  CHECK(status.jobs(10'000).message().size() == 1024);
  CHECK(status.job().message().size() == 5000);
  fixture.server.reset();
  CHECK(JobStore(fixture.folder + "/coordinator.db", false).jobs().size() == 10'002);
}

TEST_CASE("A coordinator takes 8,192 workers, and names only a few of them in a message") {
  const Time now;
  Scheduler scheduler({}, now);
  WorkerReport report;
  for (int id = 1; id <= 8192; ++id) {
    report.set_worker(id);
    report.set_version(id == 8192 ? "odd" : "usual");
    scheduler.hear(report, now);
  }
  CHECK_NOTHROW(scheduler.hear(report, now));
  report.set_worker(8193);
  CHECK_THROWS_WITH(scheduler.hear(report, now), ContainsSubstring("has 8192 workers"));
  CHECK_THROWS_AS(scheduler.hear(report, now), RunError);

  control::JobRecord job;
  job.mutable_submission()->set_ranks(8192);
  const std::string message = scheduler.submit(job, now + kGatherTime).status().message();
  CHECK_THAT(message, ContainsSubstring("Lockstep odd"));
  CHECK_THAT(message, ContainsSubstring("and 8183 more like these"));
}

TEST_CASE("Each text of a worker's report has a limit") {
  struct Text {
    std::string name;
    size_t limit;
    std::function<std::string*(WorkerReport&)> in;
  };
  const std::vector<Text> texts = {
      {"host", 256, [](WorkerReport& r) { return r.mutable_host(); }},
      {"device", 256, [](WorkerReport& r) { return r.mutable_device(); }},
      {"version", 256, [](WorkerReport& r) { return r.mutable_version(); }},
      {"address", 256, [](WorkerReport& r) { return r.mutable_address(); }},
      {"coordinator_address", 256, [](WorkerReport& r) { return r.mutable_coordinator_address(); }},
      {"progress.phase", 256,
       [](WorkerReport& r) { return r.mutable_progress()->mutable_phase(); }},
      {"progress.file", 1024, [](WorkerReport& r) { return r.mutable_progress()->mutable_file(); }},
      {"outcome.message", 16 << 10,
       [](WorkerReport& r) { return r.mutable_outcome()->mutable_message(); }},
      {"outcome.report", 1 << 20,
       [](WorkerReport& r) { return r.mutable_outcome()->mutable_report(); }},
  };
  const Fixture fixture;
  for (const Text& text : texts) {
    FakeWorker worker(fixture.folder, 0);
    text.in(worker.report)->assign(text.limit, 'x');
    worker.send();
    text.in(worker.report)->push_back('x');
    CHECK_THROWS_WITH(worker.send_to_be_refused(),
                      fmt::format("`{}` has {} bytes, and the limit is {}", text.name,
                                  text.limit + 1, text.limit));
  }
}

TEST_CASE("A worker can neither forge a line of the log nor make a failure exit with 0") {
  const Fixture fixture;
  FakeWorker forger(fixture.folder, 0);
  forger.report.set_host("a\nb");
  CHECK_THROWS_WITH(forger.send_to_be_refused(), ContainsSubstring("has a control character"));
  FakeWorker failed(fixture.folder, 1);
  failed.report.mutable_outcome()->set_kind(control::Outcome::FATAL);
  CHECK_THROWS_WITH(failed.send_to_be_refused(), ContainsSubstring("from 1 to 3, not 0"));
}

TEST_CASE("An id has at most 8 MiB, and its key 256 bytes") {
  Fixture fixture;
  FakeWorker worker(fixture.folder, 0);
  fixture.submit(1);
  worker.await(1);
  const std::string key(256, 'k');
  const std::string id(8 << 20, 'i');
  CHECK_THROWS_WITH(fixture.relay(1, 0, key + 'k'), ContainsSubstring("`key` has 257 bytes"));
  CHECK_THROWS_WITH(fixture.relay(1, 0, key, id + 'i'), ContainsSubstring("`id` has 8388609"));
  fixture.relay(1, 0, key, id);
  CHECK((fixture.relay(1, 0, key) == id));
}

TEST_CASE("The ids of one generation share a limit, however many rings hold them") {
  // The real limit would take that much memory to reach.
  STATIC_REQUIRE(kMaxRelayedBytes == size_t{4} << 30);
  Rendezvous rendezvous(size_t{10} * 4096);
  control::RelayRequest request;
  request.set_job_id(1);
  request.set_id("");
  for (const int generation : {1, 2}) {
    rendezvous.open(1, generation);
    request.set_generation(generation);
    for (int ring = 0; ring < 10; ++ring) {
      request.set_ring(ring);
      rendezvous.relay(request, soon());
    }
    CHECK_NOTHROW(rendezvous.relay(request, soon()));
    request.set_ring(10);
    CHECK_THROWS_WITH(rendezvous.relay(request, soon()), ContainsSubstring("11 communicator ids"));
  }
}

TEST_CASE("One call fetches the ids of 512 ranks, or as many as fit in a reply") {
  Rendezvous rendezvous;
  rendezvous.open(1, 1);
  const auto fetched = [&](int ring, int ranks, size_t bytes) {
    control::RelayRequest request;
    request.set_job_id(1);
    request.set_generation(1);
    request.set_ring(ring);
    control::RelayRequest all = request;
    for (int rank = 0; rank < ranks; ++rank) {
      request.set_key(std::to_string(rank));
      request.set_id(request.key() + std::string(bytes, ' '));
      rendezvous.relay(request, soon());
      rank == 0 ? all.set_key(request.key()) : all.add_more_keys(request.key());
    }
    return rendezvous.relay(all, soon());
  };
  const control::RelayReply small = fetched(0, 512, 100);
  REQUIRE(small.more_ids_size() == 511);
  CHECK(small.more_ids(510).starts_with("511 "));
  CHECK(fetched(1, 4, kMaxIdBytes / 3).more_ids_size() == 1);
}

TEST_CASE("A long refusal fits gRPC's headers, whatever its bytes") {
  Fixture fixture;
  fixture.options.check = [](const Job& job, const std::string&) {
    std::string text;
    for (int i = 0; i < 100'000; ++i) text += job.epochs() == 1 ? "é" : "\xff%";
    throw InputError("why: {}", text);
  };
  restart_with(fixture, {});
  for (const int epochs : {1, 2}) {
    Job job;
    job.set_epochs(epochs);
    CHECK_THROWS_WITH(fixture.client.submit(make_submission(job, fixture.folder, 1), soon()),
                      ContainsSubstring("why: ") && ContainsSubstring("..."));
  }
}

}  // namespace
}  // namespace lockstep
