// A coordinator in this process, on loopback, and workers for it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "rpc/client.h"
#include "server/server.h"
#include "tests/support/files.h"
#include "tests/support/test.h"

namespace lockstep::test {

inline Deadline soon() { return after(std::chrono::seconds(20)); }

// A worker without a trainer.
class FakeWorker {
 public:
  FakeWorker(const std::string& folder, int number) {
    report.set_worker(number + 1);
    report.set_order(number);
    report.set_device("cpu");
    // On a busy host, gRPC fails a good connection now and then. A real worker tries again too.
    for (int tries = 1;; ++tries) {
      stream_ = client_.emplace(EndpointSource{.folder = folder}).attach();
      if (stream_->write(report)) return;
      if (tries == 3) stream_->finish();
      stream_.reset();
    }
  }
  FakeWorker(const FakeWorker&) = delete;
  FakeWorker& operator=(const FakeWorker&) = delete;
  ~FakeWorker() { stream_->cancel(); }

  void send() {
    if (!stream_->write(report)) stream_->finish();
  }

  control::Assignment await(int64_t generation) {
    control::Orders orders;
    while (orders.assignment().generation() != generation) REQUIRE(stream_->read(orders));
    return orders.assignment();
  }

  // Sends the report, and throws the reason why the coordinator then ends the stream.
  void send_to_be_refused() {
    stream_->write(report);
    for (control::Orders orders; stream_->read(orders);) {
    }
    stream_->finish();
  }

  control::WorkerReport report;

 private:
  std::optional<Client> client_;
  std::unique_ptr<WorkerStream> stream_;
};

struct Fixture {
  explicit Fixture(const Certificate& certificate = {}) {
    options.folder = folder;
    options.certificate = certificate;
    options.check = [](const Job&, const std::string&) {};
    server.emplace(options);
  }

  control::Submission submission(int ranks, const std::string& output = "out") const {
    control::Submission made;
    made.set_output(folder + '/' + output);
    made.set_ranks(ranks);
    return made;
  }

  control::JobStatus submit(int ranks) { return client.submit(submission(ranks), soon()); }

  std::string relay(int64_t generation, int ring, const std::string& key,
                    const std::optional<std::string>& id = std::nullopt) const {
    control::RelayRequest request;
    request.set_job_id(1);
    request.set_generation(generation);
    request.set_ring(ring);
    request.set_key(key);
    if (id) request.set_id(*id);
    return Client({.folder = folder}).relay(request, soon()).id();
  }

  TempDir temporary;
  std::string folder = temporary.path();
  ServerOptions options;
  std::optional<Server> server;
  Client client{{.folder = folder}};
};

}  // namespace lockstep::test
