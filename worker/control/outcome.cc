#include "worker/control/outcome.h"

#include "core/current_error.h"
#include "core/utf8.h"

namespace lockstep {
namespace {

constexpr size_t kLongestMessage = 16384;

bool may_pass() {
  try {
    throw;
  } catch (const RecurringError&) {
    return false;
  } catch (const Error& error) {
    return error.status() == ExitStatus::kFailed;
  } catch (...) {
    return false;
  }
}

}  // namespace

control::Outcome current_outcome() {
  const Error error = current_error();
  control::Outcome outcome;
  outcome.set_kind(may_pass() ? control::Outcome::ERROR : control::Outcome::FATAL);
  if (error.status() == ExitStatus::kStopped) outcome.set_kind(control::Outcome::STOPPED);
  outcome.set_exit_status(static_cast<int>(error.status()));
  outcome.set_message(valid_utf8(std::string_view(error.what()).substr(0, kLongestMessage)));
  return outcome;
}

}  // namespace lockstep
