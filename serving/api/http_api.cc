#include "serving/api/http_api.h"

#include <httplib.h>

#include <atomic>
#include <charconv>
#include <optional>

#include "base/json.h"
#include "base/utf8.h"
#include "base/version.h"
#include "serving/api/connection_threads.h"
#include "serving/live/follower.h"
#include "serving/live/refusal.h"
#include "serving/requests/http_bodies.h"

namespace lockstep {
namespace {

using httplib::Request;
using httplib::Response;

// The library waits with select(), which takes descriptors below 1024.
constexpr int kMostConnections = 256;
// The server's end waits for idle connections too.
constexpr int kIdleSeconds = 10;
constexpr auto kBodyTime = std::chrono::seconds(15);
constexpr int64_t kMostBytesHeld = 16 * kMaxInferBytes;
constexpr size_t kLongestUrlPath = 512;

// /v2/models/NAME[/versions/VERSION][/ACTION]
struct ModelPath {
  std::string name;
  std::string version;
  std::string action;
};

std::optional<ModelPath> model_path(std::string_view path) {
  const auto skip = [&](std::string_view start) {
    if (!path.starts_with(start)) return false;
    path.remove_prefix(start.size());
    return true;
  };
  const auto take = [&] {
    std::string word(path.substr(0, path.find('/')));
    path.remove_prefix(word.size());
    return word;
  };
  if (path.size() > kLongestUrlPath || !skip("/v2/models/")) return std::nullopt;
  ModelPath parts{take()};
  if (skip("/versions/")) parts.version = take();
  if (skip("/")) parts.action = path;
  return parts;
}

int64_t number_in(const std::string& text, std::string_view what) {
  int64_t number = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr == end && number >= 0) return number;
  throw InputError("{} must be a number, not {}", what, quote(text));
}

void set_json(Response& response, const Json& json) {
  response.set_content(json_line(json) + '\n', "application/json");
}

int http_status_of(Refusal::Kind kind) {
  switch (kind) {
    case Refusal::kNotFound: return 404;
    case Refusal::kNotReady: return 503;
    case Refusal::kOverloaded: return 429;
    case Refusal::kTooLarge: return 413;
    case Refusal::kUnauthorized: return 401;
  }
  return 500;
}

void answer_with(Response& response, const std::function<void()>& work) {
  const auto fail = [&](int status) {
    response.status = status;
    set_json(response, {{"error", valid_utf8(current_error().what())}});
  };
  try {
    response.status = 200;
    work();
  } catch (const Refusal& refusal) {
    fail(http_status_of(refusal.kind()));
  } catch (const InputError&) {
    fail(400);
  } catch (...) {
    fail(500);
  }
}

// Counts against what all requests' bodies may take, while it lives.
class Body {
 public:
  explicit Body(const httplib::ContentReader& reader) {
    const Deadline deadline = after(kBodyTime);
    is_whole_ = reader([&](const char* data, size_t size) {
      bytes_ += static_cast<int64_t>(size);
      has_room_ = has_room_ && bytes_held < kMostBytesHeld;
      if (has_room_ && bytes_ <= kMaxInferBytes) {
        text_.append(data, size);
        bytes_held += static_cast<int64_t>(size);
      }
      // A client that is still sending would not see the refusal.
      return bytes_ <= 4 * kMaxInferBytes && Clock::now() < deadline;
    });
  }
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  ~Body() { bytes_held -= std::ssize(text_); }

  // Otherwise the connection cannot take another request.
  bool is_whole() const { return is_whole_; }
  std::string_view text() const {
    if (bytes_ > kMaxInferBytes) {
      throw Refusal(Refusal::kTooLarge, fmt::format("a request has at most {} MiB; send fewer rows",
                                                    kMaxInferBytes >> 20));
    }
    if (!has_room_)
      throw Refusal(Refusal::kOverloaded, "the server holds too many large requests; try again");
    if (!is_whole_)
      throw InputError("the body was cut short, or took over {} s", kBodyTime.count());
    return text_;
  }

 private:
  static inline std::atomic<int64_t> bytes_held = 0;
  std::string text_;
  int64_t bytes_ = 0;
  bool has_room_ = true;
  bool is_whole_ = false;
};

class Routes {
 public:
  Routes(ModelService& service, Follower* follower) : service_(service), follower_(follower) {}

  // It answers all but requests to infer, before the library would read a body into memory.
  bool answer_early(const Request& request, Response& response) const {
    bool is_answered = true;
    answer_with(response, [&] {
      if (request.path == "/v2/health/live") return;
      if (request.path == "/v2/health/ready")
        return void(service_.model(service_.options().name, ""));
      if (ConnectionThreads::is_surplus()) {
        throw Refusal(Refusal::kOverloaded,
                      fmt::format("the server has {} connections; try again", kMostConnections));
      }
      service_.authorize(request.get_header_value("Authorization"));
      const std::optional<ModelPath> path = model_path(request.path);
      if (path && path->action == "infer" && request.method == "POST") {
        if (request.is_multipart_form_data()) throw InputError("send JSON, and not a form");
        is_answered = false;
      } else if (!(path ? answer_of_model(*path, request, response)
                        : answer_of_server(request, response))) {
        throw Refusal(Refusal::kNotFound,
                      fmt::format("there is no {} {}; to score rows, POST /v2/models/{}/infer",
                                  request.method, quote(request.path), service_.options().name));
      }
    });
    const bool has_body = request.has_header("Transfer-Encoding") ||
                          request.get_header_value<uint64_t>("Content-Length") > 0;
    if (is_answered && (has_body || ConnectionThreads::is_surplus()))
      response.set_header("Connection", "close");
    return is_answered;
  }

  void infer(const Request& request, Response& response,
             const httplib::ContentReader& reader) const {
    const ModelPath path = model_path(request.path).value();
    // Before it is admitted, so that a slow client takes no other's place.
    const Body body(reader);
    answer_with(response, [&] {
      HttpInferRequest asked;
      const InferResult result =
          service_.infer(path.name, path.version, [&]() -> const InferRequest& {
            std::optional<size_t> json_bytes;
            if (request.has_header(kJsonLengthHeader))
              json_bytes =
                  number_in(request.get_header_value(kJsonLengthHeader), kJsonLengthHeader);
            return (asked = parse_infer_body(body.text(), json_bytes)).request;
          });
      const HttpInferResponse answer = infer_body(path.name, asked, result);
      if (answer.json_bytes)
        response.set_header(kJsonLengthHeader, std::to_string(*answer.json_bytes));
      response.set_content(answer.body,
                           answer.json_bytes ? "application/octet-stream" : "application/json");
    });
    if (!body.is_whole()) response.set_header("Connection", "close");
  }

 private:
  bool answer_of_server(const Request& request, Response& response) const {
    if (request.method != "GET") return false;
    if (request.path == "/metrics") {
      response.set_content(service_.metrics_text(), "text/plain; version=0.0.4; charset=utf-8");
    } else if (request.path == "/v2") {
      set_json(response, {{"name", "lockstep"},
                          {"version", version()},
                          {"extensions", Json::array({"binary_tensor_data"})}});
    } else {
      return false;
    }
    return true;
  }

  bool answer_of_model(const ModelPath& path, const Request& request, Response& response) const {
    if (path.action == "pin" && (request.method == "PUT" || request.method == "DELETE")) {
      if (path.name != service_.options().name) service_.model(path.name, "");
      if (follower_ == nullptr) throw InputError("this model has no published versions");
      request.method == "PUT" ? follower_->pin(number_in(path.version, "the version to pin"))
                              : follower_->unpin();
      return true;
    }
    if (request.method != "GET" || (!path.action.empty() && path.action != "ready")) return false;
    const std::shared_ptr<LoadedModel> model = service_.model(path.name, path.version);
    if (!path.action.empty()) return true;
    Json inputs = Json::array();
    for (const RequestReader::Input& input : model->inputs()) {
      inputs.push_back({{"name", valid_utf8(input.name)},
                        {"datatype", input.datatype},
                        {"shape", Json::array({-1})}});
    }
    Json outputs = Json::array();
    const auto add_output = [&](const char* name, const char* datatype) {
      outputs.push_back({{"name", name}, {"datatype", datatype}, {"shape", {-1, model->width()}}});
    };
    add_output(kScoresName, "FP32");
    if (model->ranks_items()) add_output(kItemsName, "BYTES");
    set_json(response, {{"name", path.name},
                        {"versions", Json::array({std::to_string(model->version().number)})},
                        {"platform", "lockstep"},
                        {"inputs", inputs},
                        {"outputs", outputs}});
    return true;
  }

  ModelService& service_;
  Follower* follower_;
};

std::unique_ptr<httplib::Server> server_of(const Routes& routes, const TlsFiles& tls) {
  std::unique_ptr<httplib::Server> server =
      tls.key.empty()
          ? std::make_unique<httplib::Server>()
          : std::make_unique<httplib::SSLServer>(tls.certificate.c_str(), tls.key.c_str());
  if (!server->is_valid())
    throw InputError("cannot use {} and {} for TLS", tls.certificate, tls.key);
  server->new_task_queue = [] { return new ConnectionThreads(kMostConnections); };
  server->set_tcp_nodelay(true);
  server->set_read_timeout(kBodyTime);
  server->set_keep_alive_max_count(SIZE_MAX);
  server->set_keep_alive_timeout(kIdleSeconds);
  server->set_pre_routing_handler([routes](const Request& request, Response& response) {
    return routes.answer_early(request, response) ? httplib::Server::HandlerResponse::Handled
                                                  : httplib::Server::HandlerResponse::Unhandled;
  });
  server->Post(R"([\s\S]*)", [routes](const Request& request, Response& response,
                                      const httplib::ContentReader& reader) {
    routes.infer(request, response, reader);
  });
  // The library would offer to keep a connection that an answer has just closed.
  server->set_post_routing_handler([](const Request& /*request*/, Response& response) {
    if (response.has_header("Connection")) response.headers.erase("Keep-Alive");
  });
  return server;
}

}  // namespace

HttpApi::HttpApi(ModelService& service, Follower* follower, HostPort address, const TlsFiles& tls)
    : HttpListener(std::move(address), server_of({service, follower}, tls)) {}

}  // namespace lockstep
