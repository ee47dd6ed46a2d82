// The coordinator over real gRPC, on loopback.
#include "server/service.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <sys/stat.h>

#include <future>
#include <thread>

#include "core/token.h"
#include "proto/job.pb.h"
#include "server/server.h"
#include "tests/support/files.h"
#include "tests/support/test.h"
#include "worker/control/client.h"
#include "worker/control/host_limits.h"

namespace lockstep {
namespace {

Deadline soon() { return after(std::chrono::seconds(20)); }

// A worker without a trainer.
class FakeWorker {
 public:
  FakeWorker(const std::string& folder, int number)
      : client_({.folder = folder}), stream_(client_.attach()) {
    report.set_worker(number + 1);
    report.set_order(number);
    report.set_device("cpu");
    send();
  }
  FakeWorker(const FakeWorker&) = delete;
  FakeWorker& operator=(const FakeWorker&) = delete;
  ~FakeWorker() { stream_->cancel(); }

  void send() { REQUIRE(stream_->write(report)); }

  control::Assignment await(int64_t generation) {
    control::Orders orders;
    while (orders.assignment().generation() != generation) REQUIRE(stream_->read(orders));
    return orders.assignment();
  }

  control::WorkerReport report;

 private:
  Client client_;
  std::unique_ptr<WorkerStream> stream_;
};

struct Fixture {
  explicit Fixture(const Certificate& certificate = {}) {
    options.folder = folder;
    options.certificate = certificate;
    options.check = [](const Job&, const std::string&) {};
    server.emplace(options);
  }

  control::JobStatus submit(int ranks) {
    control::Submission submission;
    submission.set_output(folder + "/out");
    submission.set_ranks(ranks);
    return client.submit(submission, soon());
  }

  std::string relay(int64_t generation, int ring, const std::string& key,
                    const std::optional<std::string>& id = std::nullopt) const {
    control::RelayRequest request;
    request.set_job_id(1);
    request.set_generation(generation);
    request.set_ring(ring);
    request.set_key(key);
    if (id) request.set_id(*id);
    return Client({.folder = folder}).relay(request, soon());
  }

  // As a client that knows nothing of Lockstep would call.
  grpc::Status call(const std::string& method, const std::string& bytes,
                    const std::string& token) const {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    grpc::GenericStub stub(grpc::CreateCustomChannel(
        server.value().endpoint().address(), grpc::InsecureChannelCredentials(), arguments));
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(20));
    if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
    const grpc::Slice slice(bytes);
    const grpc::ByteBuffer request(&slice, 1);
    grpc::ByteBuffer reply;
    std::promise<grpc::Status> done;
    stub.UnaryCall(&context, method, {}, &request, &reply,
                   [&](const grpc::Status& status) { done.set_value(status); });
    return done.get_future().get();
  }

  test::TempDir temporary;
  std::string folder = temporary.path();
  ServerOptions options;
  std::optional<Server> server;
  Client client{{.folder = folder}};
};

std::string binary_id(size_t bytes) {
  std::string id(bytes, '\0');
  for (size_t i = 0; i < bytes; ++i) id[i] = static_cast<char>(i * 131);
  return id;
}

TEST_CASE("One call relays ids of any kind and length, ring by ring") {
  Fixture fixture;
  FakeWorker worker(fixture.folder, 0);
  fixture.submit(1);
  worker.await(1);
  const std::vector<std::string> ids = {binary_id(128), "127.0.0.1:4242", "", binary_id(1),
                                        binary_id(5 << 20)};
  std::vector<std::future<std::string>> fetched;
  fetched.reserve(ids.size());
  for (int ring = 0; ring < std::ssize(ids); ++ring) {
    fetched.push_back(std::async([&, ring] { return fixture.relay(1, ring, "id"); }));
  }
  for (int ring = 0; ring < std::ssize(ids); ++ring) fixture.relay(1, ring, "id", ids[ring]);
  for (int ring = 0; ring < std::ssize(ids); ++ring) CHECK((fetched[ring].get() == ids[ring]));

  CHECK_NOTHROW(fixture.relay(1, 1, "id", ids[1]));
  CHECK_THROWS_WITH(fixture.relay(1, 1, "id", "other"),
                    ContainsSubstring("already has another id"));
}

TEST_CASE("R2: an older generation gets no id, and loses its staging folder") {
  Fixture fixture;
  FakeWorker worker(fixture.folder, 0);
  fixture.submit(1);
  const control::Assignment first = worker.await(1);
  CHECK(std::filesystem::exists(first.staging()));
  fixture.relay(1, 0, "id", "old");
  auto waiting = std::async([&] { return fixture.relay(1, 0, "never"); });

  worker.report.set_group(first.group());
  worker.report.mutable_outcome()->set_kind(control::Outcome::LOST);
  worker.send();
  const control::Assignment second = worker.await(2);
  CHECK_THROWS_WITH(waiting.get(), ContainsSubstring("generation 1 of job 1 is not"));
  fixture.relay(2, 0, "id", "new");
  CHECK(fixture.relay(2, 0, "id") == "new");
  CHECK_THROWS_AS(fixture.relay(1, 0, "id"), RunError);
  CHECK_THROWS_AS(fixture.relay(1, 1, "id", "late"), RunError);
  CHECK_FALSE(std::filesystem::exists(first.staging()));
  CHECK(std::filesystem::exists(second.staging()));
}

TEST_CASE("Every call but health needs the token, and bad requests disturb nothing") {
  Fixture fixture;
  FakeWorker worker(fixture.folder, 0);
  fixture.submit(1);
  worker.await(1);
  const std::string token = fixture.server.value().endpoint().token();
  const std::string ours = "/lockstep.control.Coordinator/";
  const std::string reflection = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
  const std::string list_services("\x3a\x00", 2);

  CHECK(fixture.call("/grpc.health.v1.Health/Check", "", "").ok());
  CHECK(fixture.call(reflection, list_services, token).ok());
  for (const std::string& method : {reflection, ours + "Attach", ours + "RelayId", ours + "Submit",
                                    ours + "GetStatus", ours + "Checkpoint", ours + "Stop"}) {
    for (const std::string& wrong : {std::string(), token.substr(1), token + "0"}) {
      CHECK(fixture.call(method, "", wrong).error_code() == grpc::StatusCode::UNAUTHENTICATED);
    }
  }
  CHECK(fixture.call(ours + "Submit", std::string(kMaxRequestBytes + 1, 'x'), token).error_code() ==
        grpc::StatusCode::RESOURCE_EXHAUSTED);
  CHECK_FALSE(fixture.call(ours + "Stop", "\xff\xff\xff", token).ok());
  CHECK(fixture.call(ours + "Submit", "", token).error_code() ==
        grpc::StatusCode::INVALID_ARGUMENT);
  CHECK(fixture.call(ours + "Attach", "", token).error_code() ==
        grpc::StatusCode::INVALID_ARGUMENT);

  const control::JobStatus job = fixture.client.status({}, soon()).job();
  CHECK(job.state() == control::STARTING);
  CHECK(job.generation() == 1);
}

TEST_CASE("A successor has the same port, token and jobs, in files that only the owner reads") {
  Fixture fixture;
  fixture.submit(2);
  const control::Endpoint first = fixture.server.value().endpoint();
  fixture.server.reset();
  const Server successor(fixture.options);
  CHECK(successor.endpoint().address() == first.address());
  CHECK(successor.endpoint().token() == first.token());
  CHECK(Client({.folder = fixture.folder}).status({}, soon()).job().state() == control::STARTING);
  for (const char* name : {"/coordinator.json", "/coordinator.db"}) {
    struct stat file{};
    REQUIRE(stat((fixture.folder + name).c_str(), &file) == 0);
    CHECK((file.st_mode & 0777) == 0600);
  }
}

TEST_CASE("R1: a port and an output folder each take one owner") {
  Fixture fixture;
  ServerOptions second = fixture.options;
  second.folder += "/second";
  second.listen = HostPort::parse(fixture.server.value().endpoint().address());
  CHECK_THROWS_WITH(Server(second), ContainsSubstring("the port is in use"));
  fixture.submit(1);
  CHECK_THROWS_WITH(fixture.submit(1), ContainsSubstring("another job is using"));
}

TEST_CASE("Under TLS a client talks only to the certificate that its token pins") {
  Fixture fixture(generate_certificate());
  CHECK_NOTHROW(fixture.client.status({}, soon()));
  const control::Endpoint& endpoint = fixture.server.value().endpoint();
  const std::string secret = endpoint.token().substr(0, endpoint.token().find('.'));
  const auto status_with = [&](const std::string& token) {
    Client({.address = endpoint.address(), .token = token}).status({}, soon());
  };
  CHECK_THROWS_WITH(
      status_with(secret + "." + certificate_fingerprint(generate_certificate().chain)),
      ContainsSubstring("not the one that the token pins"));
  CHECK_THROWS_AS(status_with(secret), UnreachableError);
}

TEST_CASE("A group of 1,000 workers forms, and status answers meanwhile") {
  constexpr int kWorkers = 1000;
  raise_host_limits();
  Fixture fixture;
  fixture.submit(kWorkers);
  std::vector<std::unique_ptr<FakeWorker>> workers;
  for (int i = 0; i < kWorkers; ++i) {
    workers.push_back(std::make_unique<FakeWorker>(fixture.folder, i));
    if (i % 100 == 0) CHECK(fixture.client.status({}, soon()).job().generation() == 0);
  }
  for (int i = 0; i < kWorkers; ++i) REQUIRE(workers[i]->await(1).rank() == i);
  CHECK(fixture.client.status({}, soon()).workers_size() == kWorkers);
}

}  // namespace
}  // namespace lockstep
