#include "serving/api/grpc_api.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include "base/utf8.h"
#include "base/version.h"
#include "proto/inference.grpc.pb.h"
#include "serving/live/model_service.h"
#include "serving/live/refusal.h"

namespace lockstep {
namespace {

using grpc::ServerContext;
using grpc::Status;

constexpr auto kLastCallsTime = std::chrono::seconds(15);
// Beyond those of the requests that are admitted: for refusals, health checks and polling.
constexpr int kSpareGrpcThreads = 64;
// It travels in a header.
constexpr size_t kMostStatusBytes = 1000;

grpc::StatusCode code_of(Refusal::Kind kind) {
  switch (kind) {
    case Refusal::kNotFound: return grpc::NOT_FOUND;
    case Refusal::kNotReady: return grpc::UNAVAILABLE;
    case Refusal::kOverloaded:
    case Refusal::kTooLarge: return grpc::RESOURCE_EXHAUSTED;
    case Refusal::kUnauthorized: return grpc::UNAUTHENTICATED;
  }
  return grpc::INTERNAL;
}

void add_contents(const inference::InferTensorContents& contents, InputColumn& column) {
  for (const bool value : contents.bool_contents()) column.add(value ? "true" : "false");
  for (const int32_t value : contents.int_contents()) column.add_number(value);
  for (const int64_t value : contents.int64_contents()) column.add_number(value);
  for (const uint32_t value : contents.uint_contents()) column.add_number(value);
  for (const uint64_t value : contents.uint64_contents()) column.add_number(value);
  for (const float value : contents.fp32_contents()) column.add_number(value);
  for (const double value : contents.fp64_contents()) column.add_number(value);
  for (const std::string& value : contents.bytes_contents()) column.add(value);
}

InferRequest request_of(const inference::ModelInferRequest& asked) {
  const auto& raw = asked.raw_input_contents();
  if (!raw.empty() && raw.size() != asked.inputs_size()) {
    throw InputError("the request has {} inputs, but {} raw_input_contents", asked.inputs_size(),
                     raw.size());
  }
  require_few_inputs(asked.inputs_size());
  InferRequest request;
  for (const auto& output : asked.outputs()) request.ask_for(output.name());
  for (int i = 0; i < asked.inputs_size(); ++i) {
    const auto& input = asked.inputs(i);
    InputColumn& column = request.inputs.emplace_back(
        input.name(), input.datatype(), std::span(input.shape().data(), input.shape_size()));
    raw.empty() ? add_contents(input.contents(), column) : column.add_binary(raw[i]);
    column.finish();
  }
  return request;
}

class InferenceCalls final : public inference::GRPCInferenceService::Service {
 public:
  explicit InferenceCalls(ModelService& service) : service_(service) {}

  Status ServerLive(ServerContext* /*context*/, const inference::ServerLiveRequest* /*asked*/,
                    inference::ServerLiveResponse* answer) override {
    answer->set_live(true);
    return Status::OK;
  }

  Status ServerReady(ServerContext* /*context*/, const inference::ServerReadyRequest* /*asked*/,
                     inference::ServerReadyResponse* answer) override {
    answer->set_ready(service_.model() != nullptr);
    return Status::OK;
  }

  Status ModelReady(ServerContext* context, const inference::ModelReadyRequest* asked,
                    inference::ModelReadyResponse* answer) override {
    const Status status =
        guarded(*context, [&] { service_.model(asked->name(), asked->version()); });
    answer->set_ready(status.ok());
    return status.error_code() == grpc::UNAUTHENTICATED ? status : Status::OK;
  }

  Status ServerMetadata(ServerContext* context, const inference::ServerMetadataRequest* /*asked*/,
                        inference::ServerMetadataResponse* answer) override {
    return guarded(*context, [&] {
      answer->set_name("lockstep");
      answer->set_version(std::string(version()));
      answer->add_extensions("binary_tensor_data");
    });
  }

  Status ModelMetadata(ServerContext* context, const inference::ModelMetadataRequest* asked,
                       inference::ModelMetadataResponse* answer) override {
    return guarded(*context, [&] {
      const std::shared_ptr<LoadedModel> model = service_.model(asked->name(), asked->version());
      answer->set_name(asked->name());
      answer->add_versions(std::to_string(model->version().number));
      answer->set_platform("lockstep");
      for (const RequestReader::Input& input : model->inputs()) {
        auto& tensor = *answer->add_inputs();
        tensor.set_name(valid_utf8(input.name));
        tensor.set_datatype(input.datatype);
        tensor.add_shape(-1);
      }
      describe(kScoresName, "FP32", -1, model->width(), *answer->add_outputs());
      if (model->ranks_items())
        describe(kItemsName, "BYTES", -1, model->width(), *answer->add_outputs());
    });
  }

  Status ModelInfer(ServerContext* context, const inference::ModelInferRequest* asked,
                    inference::ModelInferResponse* answer) override {
    return guarded(*context, [&] {
      InferRequest request;
      const InferResult result =
          service_.infer(asked->model_name(), asked->model_version(),
                         [&]() -> const InferRequest& { return request = request_of(*asked); });
      answer->set_model_name(asked->model_name());
      answer->set_model_version(std::to_string(result.version));
      answer->set_id(asked->id());
      // Gives where the values go, unless they go as bytes.
      const auto add = [&](const char* name, const char* datatype,
                           auto bytes_of) -> inference::InferTensorContents* {
        if (!request.wants(name)) return nullptr;
        auto& output = *answer->add_outputs();
        describe(name, datatype, result.rows(), result.width, output);
        if (asked->raw_input_contents().empty()) return output.mutable_contents();
        answer->add_raw_output_contents((result.*bytes_of)());
        return nullptr;
      };
      if (auto* values = add(kScoresName, "FP32", &InferResult::scores_bytes))
        values->mutable_fp32_contents()->Add(result.scores.begin(), result.scores.end());
      if (result.items.empty()) return;
      if (auto* values = add(kItemsName, "BYTES", &InferResult::items_bytes))
        values->mutable_bytes_contents()->Add(result.items.begin(), result.items.end());
    });
  }

 private:
  static void describe(const char* name, const char* datatype, int64_t rows, int64_t width,
                       auto& tensor) {
    tensor.set_name(name);
    tensor.set_datatype(datatype);
    tensor.add_shape(rows);
    tensor.add_shape(width);
  }

  Status guarded(const ServerContext& context, const std::function<void()>& work) const {
    const auto failure = [](grpc::StatusCode code) {
      return Status(code, shortened(current_error().what(), kMostStatusBytes));
    };
    try {
      const auto header = context.client_metadata().find("authorization");
      service_.authorize(header == context.client_metadata().end()
                             ? ""
                             : std::string_view(header->second.data(), header->second.size()));
      work();
      return Status::OK;
    } catch (const Refusal& refusal) {
      return failure(code_of(refusal.kind()));
    } catch (const InputError&) {
      return failure(grpc::INVALID_ARGUMENT);
    } catch (...) {
      return failure(grpc::INTERNAL);
    }
  }

  ModelService& service_;
};

}  // namespace

struct GrpcApi::Parts {
  explicit Parts(ModelService& service) : service(service), calls(service) {}

  const ModelService& service;
  InferenceCalls calls;
  // What the health service says. It starts as serving.
  bool is_serving = true;
  std::unique_ptr<grpc::Server> server;
};

GrpcApi::GrpcApi(ModelService& service, HostPort address, const Certificate& certificate)
    : address_(std::move(address)), parts_(std::make_unique<Parts>(service)) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({certificate.key, certificate.chain});
  const std::string asked = address_.text();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(
      asked,
      certificate.empty() ? grpc::InsecureServerCredentials() : grpc::SslServerCredentials(tls),
      &address_.port);
  builder.RegisterService(&parts_->calls);
  builder.SetMaxReceiveMessageSize(static_cast<int>(kMaxInferBytes));
  // By default a second server binds the same port, and takes half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(
      static_cast<int>(service.options().max_requests) + kSpareGrpcThreads));
  parts_->server = builder.BuildAndStart();
  if (!parts_->server) {
    throw InputError("cannot listen on {}: the port is in use, or the address is not this host's",
                     asked);
  }
  update_health();
}

void GrpcApi::update_health() {
  const bool is_ready = parts_->service.model() != nullptr;
  if (std::exchange(parts_->is_serving, is_ready) != is_ready)
    parts_->server->GetHealthCheckService()->SetServingStatus(is_ready);
}

GrpcApi::~GrpcApi() { parts_->server->Shutdown(std::chrono::system_clock::now() + kLastCallsTime); }

}  // namespace lockstep
