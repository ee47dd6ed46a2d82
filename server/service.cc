#include "server/service.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/auth_metadata_processor.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/message.h"
#include "base/token.h"
#include "base/version.h"
#include "proto/control.grpc.pb.h"
#include "rpc/limits.h"
#include "server/coordinator.h"

namespace lockstep {
namespace {

constexpr auto kLongestRelay = std::chrono::minutes(10);
// A status travels in headers, which may take 8 KiB in all, and escaping can treble it.
constexpr size_t kMaxStatusBytes = 2000;

template <typename Work>
grpc::Status answer(const Work& work) {
  try {
    work();
    return grpc::Status::OK;
  } catch (...) {
    const Error error = current_error();
    const std::string message = shortened(error.what(), kMaxStatusBytes);
    switch (error.status()) {
      case ExitStatus::kBadInput: return {grpc::StatusCode::INVALID_ARGUMENT, message};
      case ExitStatus::kFailed: return {grpc::StatusCode::ABORTED, message};
      default: return {grpc::StatusCode::INTERNAL, message};
    }
  }
}

// A client that names no protocol is taken to speak the first.
grpc::Status check_protocol(std::string_view protocol, std::string_view release) {
  int number = 0;
  const auto read = std::from_chars(protocol.data(), protocol.data() + protocol.size(), number);
  if (protocol.empty() || (read.ec == std::errc() && number <= kControlProtocol)) {
    return grpc::Status::OK;
  }
  return {
      grpc::StatusCode::FAILED_PRECONDITION,
      fmt::format("the client is Lockstep {}, with protocol {}, and the coordinator is Lockstep "
                  "{}, with protocol {}; upgrade the coordinator first",
                  quote(release), quote(protocol), version(), kControlProtocol)};
}

// Stands before every service, so that no call can be added without it.
class Guard : public grpc::AuthMetadataProcessor {
 public:
  explicit Guard(const std::string& token) : expected_("Bearer " + token) {}

  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* /*context*/,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    const auto header = [&](const char* name) {
      const auto found = metadata.find(name);
      return found == metadata.end() ? std::string_view()
                                     : std::string_view(found->second.data(), found->second.size());
    };
    if (header(":path").starts_with("/grpc.health.v1.Health/")) return grpc::Status::OK;
    if (!secrets_equal(header("authorization"), expected_)) {
      return {grpc::StatusCode::UNAUTHENTICATED,
              "the token is wrong or missing; the coordinator's is in its coordinator.json"};
    }
    return check_protocol(header(kProtocolHeader), header(kReleaseHeader));
  }

 private:
  std::string expected_;
};

// One worker's stream. It needs no thread of its own, and deletes itself.
class Attachment : public grpc::ServerBidiReactor<control::WorkerReport, control::Orders>,
                   public OrderSink {
 public:
  explicit Attachment(Coordinator& coordinator) : coordinator_(coordinator) { StartRead(&report_); }

  void send(control::Orders orders) override {
    const std::lock_guard lock(mutex_);
    waiting_ = std::move(orders);
    write_next();
  }

  void OnReadDone(bool ok) override {
    const grpc::Status status = ok ? answer([&] { pass_report_on(); }) : grpc::Status::OK;
    if (ok && status.ok()) {
      StartRead(&report_);
      return;
    }
    coordinator_.detach(worker_, *this);
    const std::lock_guard lock(mutex_);
    end_ = status;
    write_next();
  }

  void OnWriteDone(bool /*ok*/) override {
    const std::lock_guard lock(mutex_);
    writing_.reset();
    write_next();
  }

  void OnDone() override { delete this; }

 private:
  void pass_report_on() {
    if (worker_ == 0) worker_ = report_.worker();
    if (worker_ == 0 || report_.worker() != worker_) {
      throw InputError("every report on a stream must name the same worker, and not 0");
    }
    coordinator_.hear(report_, *this);
  }

  void write_next() {
    if (writing_) return;
    if (end_) {
      Finish(*end_);
    } else if (waiting_) {
      StartWrite(&writing_.emplace(std::move(*waiting_)));
      waiting_.reset();
    }
  }

  Coordinator& coordinator_;
  control::WorkerReport report_;
  uint64_t worker_ = 0;

  std::mutex mutex_;
  std::optional<control::Orders> waiting_;
  std::optional<control::Orders> writing_;
  std::optional<grpc::Status> end_;
};

class Calls
    : public control::Coordinator::WithCallbackMethod_Attach<control::Coordinator::Service> {
 public:
  explicit Calls(Coordinator& coordinator) : coordinator_(coordinator) {}

  using WithCallbackMethod_Attach::Attach;
  grpc::ServerBidiReactor<control::WorkerReport, control::Orders>* Attach(
      grpc::CallbackServerContext* /*context*/) override {
    return new Attachment(coordinator_);
  }

  grpc::Status RelayId(grpc::ServerContext* context, const control::RelayRequest* request,
                       control::RelayReply* reply) override {
    const auto wait = std::min<Clock::duration>(
        context->deadline() - std::chrono::system_clock::now(), kLongestRelay);
    return answer([&] { *reply = coordinator_.relay(*request, after(wait)); });
  }

  grpc::Status Submit(grpc::ServerContext* /*context*/, const control::Submission* request,
                      control::JobStatus* reply) override {
    return answer([&] { *reply = coordinator_.submit(*request); });
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/, const control::StatusRequest* request,
                         control::ClusterStatus* reply) override {
    return answer([&] { *reply = coordinator_.status(*request); });
  }

  grpc::Status Checkpoint(grpc::ServerContext* /*context*/,
                          const control::CheckpointRequest* request,
                          control::JobStatus* reply) override {
    return answer([&] { *reply = coordinator_.checkpoint(*request); });
  }

  grpc::Status Stop(grpc::ServerContext* /*context*/, const control::StopRequest* request,
                    control::JobStatus* reply) override {
    return answer([&] { *reply = coordinator_.stop(*request); });
  }

 private:
  Coordinator& coordinator_;
};

std::shared_ptr<grpc::ServerCredentials> credentials(const Certificate& certificate) {
  // Local credentials are plain text on the wire but, unlike insecure ones, can have a guard.
  if (certificate.empty()) return grpc::experimental::LocalServerCredentials(LOCAL_TCP);
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({certificate.key, certificate.chain});
  return grpc::SslServerCredentials(options);
}

}  // namespace

struct Service::Parts {
  explicit Parts(Coordinator& coordinator) : calls(coordinator) {}

  Calls calls;
  std::unique_ptr<grpc::Server> server;
};

Service::Service(Coordinator& coordinator, const HostPort& address, const std::string& token,
                 const Certificate& certificate)
    : parts_(std::make_unique<Parts>(coordinator)) {
  expect(address.is_loopback() || !certificate.empty(), "beyond loopback there must be TLS");
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  const auto guarded = credentials(certificate);
  guarded->SetAuthMetadataProcessor(std::make_shared<Guard>(token));

  grpc::ServerBuilder builder;
  builder.AddListeningPort(address.text(), guarded, &port_);
  builder.RegisterService(&parts_->calls);
  builder.SetMaxReceiveMessageSize(static_cast<int>(kMaxRequestBytes));
  // By default a second server binds the same port, and takes half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Workers ping often, to notice a cut link. Our own pings clear the streams that those leave.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  parts_->server = builder.BuildAndStart();
  if (!parts_->server) {
    throw InputError(
        "cannot listen on {}: the port is in use, perhaps by another coordinator, or the address "
        "is not this host's; choose another --listen",
        address.text());
  }
}

Service::~Service() { parts_->server->Shutdown(std::chrono::system_clock::now()); }

}  // namespace lockstep
