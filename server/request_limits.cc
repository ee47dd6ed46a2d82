#include "server/request_limits.h"

#include <algorithm>

#include "base/error.h"
#include "rpc/limits.h"

namespace lockstep {
namespace {

void check_size(const char* field, const std::string& value, size_t limit) {
  if (value.size() > limit) {
    throw InputError("`{}` has {} bytes, and the limit is {}", field, value.size(), limit);
  }
}

// Names go into logs and tables as they are.
void check_name(const char* field, const std::string& value) {
  check_size(field, value, kMaxNameBytes);
  if (std::ranges::any_of(value, [](unsigned char c) { return c < ' ' || c == 0x7f; })) {
    throw InputError("`{}` has a control character: {}", field, quote(value));
  }
}

void check_names(const char* field, const google::protobuf::RepeatedPtrField<std::string>& names,
                 int most) {
  if (names.size() > most)
    throw InputError("`{}` has {} entries, and the limit is {}", field, names.size(), most);
  for (const std::string& name : names) check_name(field, name);
}

}  // namespace

void check_limits(const control::Submission& submission) {
  const std::string& output = submission.output();
  check_size("output", output, kMaxFolderBytes);
  if (!output.starts_with('/') || output.find('\0') != std::string::npos) {
    throw InputError("`output` must be an absolute path, not {}", quote(output));
  }
  if (submission.ranks() < 0 || submission.ranks() > kMaxRanks) {
    throw InputError("`ranks` must be from 0 to {}, not {}", kMaxRanks, submission.ranks());
  }
}

void check_limits(const control::WorkerReport& report) {
  check_name("host", report.host());
  check_name("device", report.device());
  check_name("version", report.version());
  check_name("address", report.address());
  check_name("coordinator_address", report.coordinator_address());
  check_names("links", report.links(), kMaxLinks);
  check_name("progress.phase", report.progress().phase());
  check_size("progress.file", report.progress().file(), kMaxLineBytes);
  check_size("progress.partitions", report.progress().partitions().SerializeAsString(),
             2 * kMaxMessageBytes);
  const control::Outcome& outcome = report.outcome();
  check_size("outcome.message", outcome.message(), kMaxMessageBytes);
  check_size("outcome.report", outcome.report(), kMaxReportBytes);
  if (!control::Outcome::Kind_IsValid(outcome.kind())) {
    throw InputError("`outcome.kind` is {}, which this coordinator does not know; upgrade it",
                     static_cast<int>(outcome.kind()));
  }
  const bool failure = outcome.exit_status() >= static_cast<int>(ExitStatus::kBug) &&
                       outcome.exit_status() <= static_cast<int>(ExitStatus::kFailed);
  if (outcome.kind() == control::Outcome::FATAL && !failure) {
    throw InputError("`outcome.exit_status` of a fatal fault must be from 1 to 3, not {}",
                     outcome.exit_status());
  }
}

void check_limits(const control::RelayRequest& request) {
  check_name("key", request.key());
  check_names("more_keys", request.more_keys(), kMaxRanks);
  check_size("id", request.id(), kMaxIdBytes);
}

}  // namespace lockstep
