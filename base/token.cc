#include "base/token.h"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/pem.h>
#include <sys/random.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "base/scan.h"

namespace lockstep {

uint64_t random_id() {
  uint64_t id = 0;
  while (id == 0) {
    if (getentropy(&id, sizeof id) != 0) {
      throw RunError("the system gave no random bytes: {}", last_system_error());
    }
  }
  return id;
}

std::string random_secret() {
  return fmt::format("{:016x}{:016x}{:016x}", random_id(), random_id(), random_id());
}

std::string read_token_file(const std::string& path) {
  const std::string contents = read_small_file(path).value_or("");
  std::string_view text = contents;
  take(text, "\xef\xbb\xbf");
  if (is_blank(text)) throw InputError("the token file {} is missing or empty", path);
  return std::string(trim(text));
}

std::string certificate_fingerprint(std::string_view pem) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  if (!text) return "";
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(
      PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr), X509_free);
  std::array<unsigned char, 32> digest{};
  if (!certificate || X509_digest(certificate.get(), EVP_sha256(), digest.data(), nullptr) != 1) {
    return "";
  }
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string_view pinned_fingerprint(std::string_view token) {
  const size_t dot = token.find('.');
  return dot == std::string_view::npos ? "" : token.substr(dot + 1);
}

bool secrets_equal(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace lockstep
