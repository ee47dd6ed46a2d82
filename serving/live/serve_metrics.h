#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace lockstep {

// For any thread. docs/serving.md lists them.
class ServeMetrics {
 public:
  ServeMetrics();
  ~ServeMetrics();

  enum class Outcome : uint8_t { kScored, kInvalid, kRefused, kFailed };
  void count_request(Outcome outcome, double seconds);
  void count_batch(int64_t rows);
  void count_shared(int64_t rows);
  void count_keys(const std::string& column, int64_t sampled, int64_t unknown);
  void count_skipped_version();
  void note_update(double seconds, double pause_seconds);
  void note_versions(int64_t newest, bool is_pinned);

  // In Prometheus's format.
  std::string text(int64_t version, double age_seconds, int64_t requests);

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace lockstep
