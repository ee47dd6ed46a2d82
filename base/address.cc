#include "base/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "base/error.h"
#include "base/scan.h"

namespace lockstep {

HostPort HostPort::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos) {
    std::string_view host = text.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    if (bracketed) host = host.substr(1, host.size() - 2);
    const auto port = parse_whole_text<uint16_t>(text.substr(colon + 1));
    if (port && !host.empty() &&
        host.find_first_of(bracketed ? "/, " : ":/, ") == std::string_view::npos) {
      return {std::string(host), *port};
    }
  }
  throw InputError("'{}' is not HOST:PORT, such as 127.0.0.1:7400 or [::1]:7400", text);
}

std::string HostPort::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

bool HostPort::is_loopback() const {
  return host == "127.0.0.1" || host == "::1" || host == "localhost";
}

bool HostPort::is_wildcard() const { return host == "0.0.0.0" || host == "::"; }

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

std::string boot_id() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

std::string numeric_host(const sockaddr& address) {
  std::array<char, NI_MAXHOST> host{};
  const socklen_t size = address.sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  getnameinfo(&address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

std::vector<std::string> link_addresses() {
  std::vector<std::string> addresses;
  ifaddrs* links = nullptr;
  if (getifaddrs(&links) != 0) return addresses;
  for (const ifaddrs* link = links; link != nullptr; link = link->ifa_next) {
    if (link->ifa_addr != nullptr && link->ifa_addr->sa_family == AF_INET &&
        (link->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP) {
      addresses.push_back(numeric_host(*link->ifa_addr));
    }
  }
  freeifaddrs(links);
  return addresses;
}

}  // namespace lockstep
