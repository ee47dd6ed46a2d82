#include "rpc/client.h"

#include <grpcpp/channel.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/tls_credentials_options.h>

#include "base/token.h"
#include "base/version.h"
#include "proto/control.grpc.pb.h"
#include "rpc/limits.h"

namespace lockstep {
namespace {

using Stub = control::Coordinator::Stub;

constexpr auto kConnectLimit = std::chrono::seconds(2);
// gRPC 1.51 reads connect()'s errno after taking a lock that can change it. So on a busy
// host a good connection fails now and then.
constexpr int kConnectTries = 3;
constexpr auto kCallLimit = std::chrono::seconds(30);
// Above the longest list of jobs and workers that the coordinator's limits allow.
constexpr int kMaxReplyBytes = 64 << 20;

// gRPC 1.51 refuses TLS without root certificates, even if it is told to check none, and a host may
// have none. This one vouches for nothing, and nobody has its key.
constexpr const char* kUnusedRoot = R"(-----BEGIN CERTIFICATE-----
MIIBCTCBsAIBATAKBggqhkjOPQQDAjARMQ8wDQYDVQQDDAZ1bnVzZWQwHhcNMjYx
MjI1MTkyMDU1WhcNMjYxMjI2MTkyMDU1WjARMQ8wDQYDVQQDDAZ1bnVzZWQwWTAT
BgcqhkjOPQIBBggqhkjOPQMBBwNCAAQeBOsUlE5byDmcRhSDr6U9j9QJj0JgudjE
SjqqzNi1giIcgmoX2yLI/yHlcXKB3TDnyKURi0xcfP/5nuRg+jOkMAoGCCqGSM49
BAMCA0gAMEUCIBl3Rf+f7pVS6xvJgh8vjUI8uRpbprktEOo+hxiri19cAiEAjPpU
dITIJEtxOM9VpKt1n39QI9IF0sejt7tLmxhl19I=
-----END CERTIFICATE-----
)";

class PinVerifier : public grpc::experimental::ExternalCertificateVerifier {
 public:
  using Request = grpc::experimental::TlsCustomVerificationCheckRequest;

  explicit PinVerifier(std::string fingerprint) : fingerprint_(std::move(fingerprint)) {}

  bool Verify(Request* request, std::function<void(grpc::Status)> /*later*/,
              grpc::Status* verdict) override {
    const grpc::string_ref pem = request->peer_cert();
    if (certificate_fingerprint({pem.data(), pem.size()}) != fingerprint_) {
      *verdict = {grpc::StatusCode::UNAUTHENTICATED,
                  "its certificate is not the one that the token pins"};
    }
    return true;
  }

  void Cancel(Request* /*request*/) override {}

 private:
  std::string fingerprint_;
};

std::shared_ptr<grpc::ChannelCredentials> credentials(const std::string& token) {
  const std::string fingerprint(pinned_fingerprint(token));
  if (fingerprint.empty()) return grpc::InsecureChannelCredentials();
  // The pin takes the place of authorities and host names.
  grpc::experimental::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(
      std::make_shared<grpc::experimental::StaticDataCertificateProvider>(kUnusedRoot));
  options.watch_root_certs();
  options.set_verify_server_certs(false);
  options.set_check_call_host(false);
  options.set_certificate_verifier(PinVerifier::Create<PinVerifier>(fingerprint));
  return grpc::experimental::TlsCredentials(options);
}

std::shared_ptr<grpc::Channel> open_channel(const Route& route) {
  grpc::ChannelArguments arguments;
  // http_proxy would divert even loopback.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A shared subchannel would bring the back-off of an earlier failure with it.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 2000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetMaxReceiveMessageSize(kMaxReplyBytes);
  if (!pinned_fingerprint(route.token).empty()) arguments.SetSslTargetNameOverride("lockstep");
  const std::string scheme = route.target.starts_with('[') ? "ipv6:" : "ipv4:";
  return grpc::CreateCustomChannel(scheme + route.target, credentials(route.token), arguments);
}

// False also if it is still connecting at the deadline.
bool fails_to_connect(grpc::Channel& channel, std::chrono::system_clock::time_point deadline) {
  while (true) {
    const grpc_connectivity_state state = channel.GetState(/*try_to_connect=*/true);
    if (state != GRPC_CHANNEL_IDLE && state != GRPC_CHANNEL_CONNECTING) {
      return state != GRPC_CHANNEL_READY;
    }
    if (!channel.WaitForStateChange(state, deadline)) return false;
  }
}

void introduce(grpc::ClientContext& context, const Route& route) {
  context.AddMetadata("authorization", "Bearer " + route.token);
  context.AddMetadata(kProtocolHeader, std::to_string(kControlProtocol));
  context.AddMetadata(kReleaseHeader, std::string(version()));
}

[[noreturn]] void throw_status(const grpc::Status& status, const std::string& target) {
  const std::string message = status.error_message();
  switch (status.error_code()) {
    case grpc::StatusCode::INVALID_ARGUMENT: throw InputError("{}", Lines(message));
    case grpc::StatusCode::ABORTED: throw RunError("{}", Lines(message));
    case grpc::StatusCode::UNAUTHENTICATED:
    case grpc::StatusCode::FAILED_PRECONDITION:
    case grpc::StatusCode::RESOURCE_EXHAUSTED:
    case grpc::StatusCode::UNIMPLEMENTED:
      throw InputError("the coordinator at {} refused the call: {}", target, message);
    default: throw UnreachableError("no answer from the coordinator at {}: {}", target, message);
  }
}

class GrpcWorkerStream : public WorkerStream {
 public:
  GrpcWorkerStream(Stub& stub, const Route& route) : target_(route.target) {
    introduce(context_, route);
    // Then creating the stream does not block, and so it can always be cancelled.
    context_.set_initial_metadata_corked(true);
    stream_ = stub.Attach(&context_);
  }

  bool write(const control::WorkerReport& report) override { return stream_->Write(report); }
  bool read(control::Orders& orders) override { return stream_->Read(&orders); }
  void cancel() override { context_.TryCancel(); }
  [[noreturn]] void finish() override { throw_status(stream_->Finish(), target_); }

 private:
  std::string target_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<control::WorkerReport, control::Orders>> stream_;
};

}  // namespace

struct Client::Connection {
  Route route;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<Stub> stub;
};

Client::Client(EndpointSource source) : source_(std::move(source)) {}

Client::~Client() = default;

const Route& Client::route() {
  if (!connection_) {
    auto made = std::make_unique<Connection>();
    made->route = find_route(source_.read(), after(kConnectLimit));
    made->channel = open_channel(made->route);
    made->stub = control::Coordinator::NewStub(made->channel);
    connection_ = std::move(made);
  }
  return connection_->route;
}

template <typename Reply, typename Method, typename Request>
Reply Client::call(Method method, const Request& request, Deadline deadline) {
  const auto limit = std::chrono::system_clock::now() + (deadline - Clock::now());
  // Only connecting is repeated: a call that was sent may have taken effect. The last try is the
  // call's own, since that gives the reason for a failure.
  for (int tries = 1; tries < kConnectTries; ++tries) {
    route();
    if (!fails_to_connect(*connection_->channel, limit)) break;
    connection_.reset();
  }
  grpc::ClientContext context;
  introduce(context, route());
  context.set_deadline(limit);
  Reply reply;
  const grpc::Status status = (*connection_->stub.*method)(&context, request, &reply);
  if (status.ok()) return reply;
  const std::string target = route().target;
  connection_.reset();
  throw_status(status, target);
}

std::unique_ptr<WorkerStream> Client::attach() {
  const Route& way = route();
  return std::make_unique<GrpcWorkerStream>(*connection_->stub, way);
}

control::RelayReply Client::relay(const control::RelayRequest& request, Deadline deadline) {
  return call<control::RelayReply>(&Stub::RelayId, request, deadline);
}

control::JobStatus Client::submit(const control::Submission& submission, Deadline deadline) {
  return call<control::JobStatus>(&Stub::Submit, submission, deadline);
}

control::ClusterStatus Client::status(const control::StatusRequest& request, Deadline deadline) {
  return call<control::ClusterStatus>(&Stub::GetStatus, request, deadline);
}

control::JobStatus Client::checkpoint(int64_t job_id) {
  control::CheckpointRequest request;
  request.set_job_id(job_id);
  return call<control::JobStatus>(&Stub::Checkpoint, request, after(kCallLimit));
}

control::JobStatus Client::stop(int64_t job_id, bool cancel, Deadline deadline) {
  control::StopRequest request;
  request.set_job_id(job_id);
  request.set_cancel(cancel);
  return call<control::JobStatus>(&Stub::Stop, request, deadline);
}

}  // namespace lockstep
