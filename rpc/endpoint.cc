#include "rpc/endpoint.h"

#include <fmt/format.h>
#include <google/protobuf/util/json_util.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/address.h"
#include "base/file.h"
#include "base/token.h"
#include "base/version.h"
#include "rpc/limits.h"

namespace lockstep {
namespace {

constexpr auto kPreferenceTime = std::chrono::milliseconds(300);

// Every protocol keeps these two keys, whatever becomes of the others.
void refuse_newer(const std::string& json, const std::string& path) {
  const auto keys = nlohmann::json::parse(json, nullptr, false);
  const auto protocol = keys.find("protocol");
  if (protocol == keys.end() || !protocol->is_number() || *protocol <= kControlProtocol) return;
  const auto release = keys.find("release");
  const bool named = release != keys.end() && release->is_string();
  throw InputError(
      "{} has protocol {}, from Lockstep {}, and Lockstep {} speaks {}; upgrade to that newer "
      "release",
      path, protocol->dump(), quote(named ? release->get<std::string>() : ""), version(),
      kControlProtocol);
}

control::Endpoint parse_endpoint(const std::string& json, const std::string& path) {
  refuse_newer(json, path);
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  control::Endpoint endpoint;
  if (!JsonStringToMessage(json, &endpoint, options).ok() || endpoint.address().empty()) {
    throw InputError("{} is not a file that a coordinator wrote", path);
  }
  return endpoint;
}

std::string coordinator_token(const std::string& path) {
  const std::string text = read_token_file(path);
  return text.starts_with('{') ? parse_endpoint(text, path).token() : text;
}

struct Attempt {
  Descriptor socket;
  HostPort remote;
};

// Starts a connection to each of the addresses that `name` has.
void start_attempts(const std::string& name, std::vector<Attempt>& attempts,
                    std::vector<std::string>& failures) {
  const HostPort address = HostPort::parse(name);
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (error != 0) {
    failures.push_back(fmt::format("{} ({})", name, gai_strerror(error)));
    return;
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    Attempt attempt;
    attempt.remote = {numeric_host(*found->ai_addr), address.port};
    attempt.socket =
        Descriptor(socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (attempt.socket && (connect(attempt.socket.get(), found->ai_addr, found->ai_addrlen) == 0 ||
                           errno == EINPROGRESS)) {
      attempts.push_back(std::move(attempt));
    } else {
      failures.push_back(fmt::format("{} ({})", attempt.remote.text(), last_system_error()));
    }
  }
}

Route route_of(const Attempt& attempt, const std::string& token) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* local = reinterpret_cast<sockaddr*>(&storage);
  getsockname(attempt.socket.get(), local, &size);
  return {attempt.remote.text(), numeric_host(*local), attempt.remote.host, token};
}

}  // namespace

control::Endpoint EndpointSource::read() const {
  control::Endpoint endpoint;
  if (folder.empty()) {
    endpoint.set_address(address);
    endpoint.set_token(token_file.empty() ? token : coordinator_token(token_file));
  } else {
    const std::string path = endpoint_file(folder);
    // Opening a folder makes NFS forget which names were not in it.
    std::error_code absent;
    const std::filesystem::directory_iterator opened(folder, absent);
    const std::optional<std::string> json = read_small_file(path);
    if (!json) {
      throw UnreachableError(
          "no coordinator is running there: {} does not exist. For a submitted job, give the "
          "coordinator's state folder",
          path);
    }
    endpoint = parse_endpoint(*json, path);
  }
  if (endpoint.token().size() > kMaxNameBytes ||
      !std::ranges::all_of(endpoint.token(), [](char c) { return c > ' ' && c <= '~'; })) {
    throw InputError("{} does not hold a token; copy it from the coordinator's coordinator.json",
                     folder.empty() ? token_file : endpoint_file(folder));
  }
  if (pinned_fingerprint(endpoint.token()).empty()) {
    if (!HostPort::parse(endpoint.address()).is_loopback() || !endpoint.other_addresses().empty()) {
      throw InputError(
          "{} is beyond loopback, but the token pins no certificate; copy the whole "
          "token from the coordinator.json of a coordinator that listens there",
          endpoint.address());
    }
  }
  return endpoint;
}

Route find_route(const control::Endpoint& endpoint, Deadline deadline) {
  std::vector<Attempt> attempts;
  std::vector<std::string> failures;
  start_attempts(endpoint.address(), attempts, failures);
  for (const std::string& name : endpoint.other_addresses()) {
    start_attempts(name, attempts, failures);
  }
  // So that all ranks take the same link, later ones count only if the first is slow to answer.
  const Deadline preferring =
      std::min(after(kPreferenceTime), after((deadline - Clock::now()) / 2));
  while (!attempts.empty() && Clock::now() < deadline) {
    std::vector<pollfd> watched;
    watched.reserve(attempts.size());
    for (const Attempt& attempt : attempts) watched.push_back({attempt.socket.get(), POLLOUT, 0});
    if (Clock::now() < preferring) watched.resize(1);
    poll(watched.data(), watched.size(), 100);
    const auto ready = std::ranges::find_if(watched, [](pollfd one) { return one.revents != 0; });
    if (ready == watched.end()) continue;
    const auto attempt = attempts.begin() + (ready - watched.begin());
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(ready->fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error == 0) return route_of(*attempt, endpoint.token());
    errno = error;
    failures.push_back(fmt::format("{} ({})", attempt->remote.text(), last_system_error()));
    attempts.erase(attempt);
  }
  for (const Attempt& attempt : attempts) {
    failures.push_back(attempt.remote.text() + " (no answer)");
  }
  throw UnreachableError(
      "cannot reach the coordinator at {}; is it running, with a --listen on a shared link?",
      fmt::join(failures, " or "));
}

}  // namespace lockstep
