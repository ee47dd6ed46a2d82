#include "serving/api/http_api.h"

#include <httplib.h>

#include <atomic>
#include <optional>
#include <utility>

#include "base/json.h"
#include "base/scan.h"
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
  const int64_t number = parse_whole_text<int64_t>(text).value_or(-1);
  if (number >= 0) return number;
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

bool has_body(const Request& request) {
  const std::string length = request.get_header_value("Content-Length");
  return request.has_header("Transfer-Encoding") || (!length.empty() && length != "0");
}

// Whether the library can hand its body over piece by piece. It would parse a form itself, and its
// regular expressions take stack for each letter of a path.
bool has_readable_body(const Request& request) {
  return has_body(request) && (request.method == "POST" || request.method == "PUT") &&
         !request.is_multipart_form_data() && request.path.size() <= kLongestUrlPath;
}

// The library has no settings for how it answers. It goes by the request, which is not const there.
Request& editable(const Request& request) {
  return const_cast<Request&>(request);  // NOLINT(*-const-cast)
}

// The library ignores an answer's `Connection: close`, but does hang up when a content provider
// fails. Call this once the headers are final.
void hang_up_after(const Request& request, Response& response) {
  std::string body = std::exchange(response.body, {});
  // No provider is called for HEAD.
  if (std::exchange(editable(request).method, "GET") == "HEAD") body.clear();
  httplib::Headers headers = response.headers;
  headers.erase("Keep-Alive");
  if (!response.has_header("Connection")) headers.emplace("Connection", "close");
  response.set_content_provider("", [body](size_t /*offset*/, httplib::DataSink& sink) {
    sink.write(body.data(), body.size());
    return false;
  });
  response.headers = std::move(headers);
}

// Counts against what all requests' bodies may take, while it lives.
class Body {
 public:
  // Without a reader, nothing is read.
  Body(const Request& request, const httplib::ContentReader* reader, bool is_wanted)
      : has_room_(is_wanted), is_whole_(!has_body(request)) {
    if (reader == nullptr) return;
    const Deadline deadline = after(kBodyTime);
    is_whole_ = (*reader)([&](const char* data, size_t size) {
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
  bool has_room_;
  bool is_whole_;
};

class Routes {
 public:
  Routes(ModelService& service, Follower* follower) : service_(service), follower_(follower) {}

  // `reader` is null unless has_readable_body().
  void answer(const Request& request, Response& response,
              const httplib::ContentReader* reader) const {
    const bool is_answered = answer_from_headers(request, response);
    const int status = response.status;
    // Before it is admitted, so that a slow client takes no other's place.
    const Body body(request, reader, /*is_wanted=*/!is_answered);
    // A read that fails sets a status of its own.
    response.status = status;
    if (!is_answered) infer(request, body, response);
    if (!body.is_whole() || ConnectionThreads::is_surplus())
      response.set_header("Connection", "close");
  }

 private:
  // False for a request to infer, which needs its body.
  bool answer_from_headers(const Request& request, Response& response) const {
    bool is_answered = true;
    answer_with(response, [&] {
      if (request.path == "/v2/health/live") return set_json(response, {{"live", true}});
      if (request.path == "/v2/health/ready") {
        service_.model(service_.options().name, "");
        return set_json(response, {{"ready", true}});
      }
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
    return is_answered;
  }

  void infer(const Request& request, const Body& body, Response& response) const {
    const ModelPath path = model_path(request.path).value();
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
  }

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
    if (path.action == "ready") {
      set_json(response, {{"name", path.name}, {"ready", true}});
      return true;
    }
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
  // It runs before the library would read a body into memory.
  server->set_pre_routing_handler([routes](const Request& request, Response& response) {
    // Answers go whole and uncompressed: Brotli takes ten times as long as scoring.
    editable(request).headers.erase("Accept-Encoding");
    editable(request).ranges.clear();
    if (has_readable_body(request)) return httplib::Server::HandlerResponse::Unhandled;
    routes.answer(request, response, nullptr);
    return httplib::Server::HandlerResponse::Handled;
  });
  const auto answer = [routes](const Request& request, Response& response,
                               const httplib::ContentReader& reader) {
    routes.answer(request, response, &reader);
  };
  server->Post(R"([\s\S]*)", answer);
  server->Put(R"([\s\S]*)", answer);
  server->set_post_routing_handler([](const Request& request, Response& response) {
    // The library's own refusals have no text, and leave the rest of the request unread.
    const bool must_close =
        response.has_header("Connection") || (response.status >= 400 && response.body.empty());
    if (must_close && response.has_header("Keep-Alive")) hang_up_after(request, response);
  });
  return server;
}

}  // namespace

HttpApi::HttpApi(ModelService& service, Follower* follower, HostPort address, const TlsFiles& tls)
    : HttpListener(std::move(address), server_of({service, follower}, tls)) {}

}  // namespace lockstep
