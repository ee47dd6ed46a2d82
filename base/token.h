// A token is "SECRET" or, where the coordinator speaks TLS, "SECRET.FINGERPRINT". So the one line
// that a client is given both admits it and lets it recognise the coordinator.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

uint64_t random_id();
std::string random_secret();

// Without a byte order mark, or the spaces around it. Throws InputError if that leaves nothing.
std::string read_token_file(const std::string& path);

// SHA-256 of the first certificate, in hex. Empty if there is none.
std::string certificate_fingerprint(std::string_view pem);

// Empty if the token pins no certificate.
std::string_view pinned_fingerprint(std::string_view token);

// Takes the same time wherever the two differ.
bool secrets_equal(std::string_view a, std::string_view b);

}  // namespace lockstep
