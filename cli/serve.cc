#include <cstdlib>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <thread>

#include "base/log.h"
#include "base/output_folder.h"
#include "base/signals.h"
#include "base/storage.h"
#include "base/token.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/model_arguments.h"
#include "data/statistics.h"
#include "job/paths.h"
#include "job/warm_start.h"
#include "serving/api/grpc_api.h"
#include "serving/api/http_api.h"
#include "serving/live/follower.h"

namespace lockstep {
namespace {

constexpr auto kFolderInterval = std::chrono::milliseconds(50);
constexpr auto kStoreInterval = std::chrono::milliseconds(1000);

constexpr auto kLastRequestsTime = std::chrono::seconds(25);

struct ServeArguments {
  std::string model;
  std::string listen = "127.0.0.1:8000";
  std::string grpc;
  std::string device = "auto";
  int64_t version = 0;
  int64_t top = 0;
  std::string token_file;
  TlsFiles tls;
  std::vector<std::string> settings;
  ModelService::Options service;
};

void require_plain_name(const std::string& name) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  if (!name.empty() && name.size() <= 200 && std::ranges::all_of(name, is_plain)) return;
  throw InputError("--name {} goes in URLs, so give it only letters, digits and -_.", quote(name));
}

std::string bearer_token(const std::string& file) {
  if (file.empty()) return "";
  std::string token = read_token_file(existing_path(file, "."));
  const auto is_visible = [](unsigned char c) { return c > ' ' && c < 0x7F; };
  if (std::ranges::all_of(token, is_visible)) return token;
  throw InputError("{} must hold one word of ASCII, such as `openssl rand -hex 32` prints", file);
}

void require_guarded(const ServeArguments& options, const std::string& address) {
  if (address.empty() || HostPort::parse(address).is_loopback()) return;
  if (!options.tls.key.empty() && !options.token_file.empty()) return;
  throw InputError(
      "{} can be reached from other hosts, so give --tls-certificate, --tls-key and --token-file "
      "too",
      address);
}

// The folder of versions to follow, which need not exist yet. Empty if the model has none.
std::string published_folder(const std::string& model) {
  const std::string path = absolute_path(model, ".");
  const OutputFolder output(path);
  if (std::filesystem::path(path).filename() == OutputFolder().published()) return path;
  if (!is_folder(existing_path(model, "."))) return "";
  if (!list_versions(path).empty()) return path;
  if (is_folder(output.published()) || list_folder(path).empty()) return output.published();
  const std::optional<Job> job = output.holds_model() ? std::nullopt : job_beside(path);
  return job && job->has_partitions() ? output.published() : "";
}

Job load_served_job(const std::string& model, const ServeArguments& options) {
  Job job = load_job_of_model(model, {.set = options.settings, .needs_data = false});
  if (job.has_warm_start() && !is_folder(model)) fill_statistics(job);
  return job;
}

std::shared_ptr<LoadedModel> load_fixed_model(const ServeArguments& options,
                                              const ServingOptions& serving,
                                              ServeMetrics& metrics) {
  if (options.version > 0)
    throw InputError("--at needs published versions, and {} has none", options.model);
  Job job = load_served_job(options.model, options);
  const std::string path = parameter_file(options.model, job);
  const std::unique_ptr<TensorFile> parameters = path.empty() ? nullptr : open_newest_model(path);
  const std::optional<Version> merged =
      is_folder(options.model) ? read_version(options.model) : std::nullopt;
  const ModelVersion version{merged ? merged->number : 1,
                             status_of(is_present(path) ? path : options.model).modified_ns};
  return std::make_shared<LoadedModel>(std::move(job), parameters.get(), version, serving, metrics);
}

ExitStatus run_server(ServeArguments& options) {
  if (options.tls.certificate.empty() != options.tls.key.empty())
    throw InputError("give both --tls-certificate and --tls-key, or neither");
  require_plain_name(options.service.name);
  require_guarded(options, options.listen);
  require_guarded(options, options.grpc);
  options.service.token = bearer_token(options.token_file);
  const Certificate certificate = options.tls.key.empty()
                                      ? Certificate()
                                      : load_certificate(options.tls.certificate, options.tls.key);
  warn_of_idle_settings(options.settings, "serve");
  const std::string published = published_folder(options.model);
  const ServingOptions serving{choose_device(parse_device_request(options.device)), options.top};

  ModelService service(options.service);
  Follower follower(
      {published, serving, [&](const std::string& base) { return load_served_job(base, options); }},
      service);
  const HttpApi http(service, published.empty() ? nullptr : &follower,
                     HostPort::parse(options.listen), options.tls);
  std::optional<GrpcApi> grpc;
  if (!options.grpc.empty()) grpc.emplace(service, HostPort::parse(options.grpc), certificate);
  if (published.empty()) {
    service.serve(load_fixed_model(options, serving, service.metrics()));
  } else if (options.version > 0) {
    follower.pin(options.version);
  }
  while (!published.empty() && !service.model() && follower.look()) {
  }
  if (grpc) grpc->update_health();

  const Signals signals;
  log_info("listening on {}://{}{}", certificate.empty() ? "http" : "https", http.address().text(),
           grpc ? ", and for gRPC on " + grpc->address().text() : "");
  ServiceNotifier notifier;
  const auto interval = is_object_path(published) ? kStoreInterval : kFolderInterval;
  // A large base takes longer to load than the watchdog waits.
  std::future<void> following = std::async(std::launch::async, [&] {
    while (!published.empty() && signals.stop_requests() == 0) {
      if (!follower.look()) std::this_thread::sleep_for(interval);
    }
  });
  while (signals.stop_requests() == 0) {
    if (following.valid() &&
        following.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
      following.get();
    if (grpc) grpc->update_health();
    notifier.tick();
    signals.wait(std::chrono::milliseconds(100));
  }
  log_info("finishing the requests that have begun");
  // A client can keep its connection's thread by sending slowly.
  std::thread([] {
    std::this_thread::sleep_for(kLastRequestsTime);
    log_warning("some connections are still open after {} s; closing them",
                kLastRequestsTime.count());
    std::_Exit(0);
  }).detach();
  return ExitStatus::kDone;
}

}  // namespace

Command serve_command() {
  auto options = std::make_shared<ServeArguments>();
  return {
      "serve",
      "Serve a model's scores over HTTP and gRPC, and follow its published versions",
      {{.name = "MODEL",
        .value = &options->model,
        .help = "A run's output folder, a published/ folder, or a job file that names saved "
                "parameters",
        .required = true},
       {"--listen", &options->listen, "Where it answers HTTP. Port 0 is any free one", "HOST:PORT"},
       {"--grpc", &options->grpc, "Where it also answers gRPC", "HOST:PORT"},
       {"--name", &options->service.name, "What requests call the model", "NAME"},
       {"--device", &options->device, "Where to compute: auto, cpu, cuda or cuda:N", "D"},
       {.name = "--at",
        .value = &options->version,
        .help = "Pins this version. Default: the newest, as they come",
        .placeholder = "N",
        .minimum = 1},
       {.name = "--top",
        .value = &options->top,
        .help = "Answers each row with its best items, as `recommend` does",
        .placeholder = "K",
        .minimum = 1,
        .maximum = Ranker::kMaxTop},
       {.name = "--max-requests",
        .value = &options->service.max_requests,
        .help = "Refuses a request while this many are under way",
        .placeholder = "N",
        .minimum = 1,
        .maximum = 4096},
       {"--token-file", &options->token_file,
        "Requests must bring the token in this file. Needed beyond loopback", "FILE"},
       {"--tls-certificate", &options->tls.certificate,
        "Speaks TLS with this PEM certificate. Needed beyond loopback", "FILE"},
       {"--tls-key", &options->tls.key, "The PEM private key of --tls-certificate", "FILE"},
       {"--set", &options->settings, "Sets one of the job's fields; can be repeated",
        "FIELD=VALUE"}},
      [options] { return run_server(*options); }};
}

}  // namespace lockstep
