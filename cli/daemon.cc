#include "cli/daemon.h"

#include <systemd/sd-daemon.h>

#include <filesystem>

#include "proto/control.pb.h"

namespace lockstep {

std::vector<Argument> DaemonArguments::with(const std::vector<Argument>& others) {
  std::vector<Argument> all = others;
  all.push_back({"--allow-shell", &allow_shell,
                 "Lets jobs run shell commands: data.pipe_command and dump_converter"});
  all.push_back({"--root", &root, "Lets jobs read and write only under this folder", "DIR"});
  all.push_back({"--for-run", &for_run});
  return all;
}

control::Policy DaemonArguments::policy() const {
  control::Policy policy;
  policy.set_allow_shell(allow_shell || for_run);
  if (root.empty()) return policy;
  std::error_code error;
  policy.set_root(std::filesystem::canonical(root, error));
  if (error || !std::filesystem::is_directory(root)) {
    throw InputError("--root {} is not a folder", root);
  }
  return policy;
}

ServiceNotifier::ServiceNotifier() {
  uint64_t microseconds = 0;
  if (sd_watchdog_enabled(0, &microseconds) > 0) {
    interval_ = std::chrono::microseconds(microseconds / 2);
  }
  sd_notify(0, "READY=1");
}

ServiceNotifier::~ServiceNotifier() { sd_notify(0, "STOPPING=1"); }

void ServiceNotifier::tick() {
  if (interval_ == Clock::duration::zero() || Clock::now() < next_) return;
  sd_notify(0, "WATCHDOG=1");
  next_ = after(interval_);
}

}  // namespace lockstep
