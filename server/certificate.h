#pragma once

#include <string>

namespace lockstep {

// Both are PEM.
struct Certificate {
  std::string chain;
  std::string key;

  bool empty() const { return chain.empty(); }
};

// Self-signed, for the name "lockstep". Clients pin it, so it does not expire.
Certificate generate_certificate();

// Throws InputError unless the files hold a certificate and its key.
Certificate load_certificate(const std::string& chain_path, const std::string& key_path);

}  // namespace lockstep
