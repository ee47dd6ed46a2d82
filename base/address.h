#pragma once

#include <string>
#include <string_view>
#include <vector>

struct sockaddr;

namespace lockstep {

struct HostPort {
  std::string host;
  int port = 0;

  // Throws InputError unless it is HOST:PORT or [IPV6]:PORT.
  static HostPort parse(std::string_view text);
  std::string text() const;
  bool is_loopback() const;
  // It stands for all of a host's links.
  bool is_wildcard() const;
};

std::string host_name();
// Names the running kernel, so containers on one machine have the same.
std::string boot_id();
std::string numeric_host(const sockaddr& address);
// The IPv4 addresses of this host's links that are up, loopback aside.
std::vector<std::string> link_addresses();

}  // namespace lockstep
