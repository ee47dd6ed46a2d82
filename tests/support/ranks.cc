#include "tests/support/ranks.h"

#include <absl/base/config.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"
#include "comm/folder_exchange.h"
#include "tests/support/files.h"

#if LOCKSTEP_CATCH_VERSION == 3
#include <catch2/interfaces/catch_interfaces_capture.hpp>
#endif

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Set in a child to "RANK SIZE FOLDER".
constexpr const char* kRankVariable = "LOCKSTEP_TEST_RANK";

// Escapes what Catch2 would read as a pattern.
std::string filter_for_current_test() {
  std::string filter;
  for (const char c : Catch::getResultCapture().getCurrentTestName()) {
    if (std::string_view("\\,[]\"~").find(c) != std::string_view::npos) filter += '\\';
    filter += c;
  }
  return filter;
}

class RankProcess {
 public:
  RankProcess(int index, int size, const fs::path& folder)
      : log_(folder / fmt::format("rank-{}.log", index)) {
    std::string program = fs::read_symlink("/proc/self/exe");
    std::string filter = filter_for_current_test();
    std::vector<char*> arguments{program.data(), filter.data(), nullptr};
    std::string variable = fmt::format("{}={} {} {}", kRankVariable, index, size, folder.string());
    std::vector<char*> environment{variable.data()};
    for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
    environment.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_.c_str(), O_WRONLY | O_CREAT,
                                     0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    const int error = posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments.data(),
                                  environment.data());
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw RunError("cannot start {}", program);
  }

  ~RankProcess() {
    if (status()) return;
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;

  // The wait status, once the process has ended.
  std::optional<int> status() {
    if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
    return status_;
  }

  const fs::path& log() const { return log_; }

 private:
  fs::path log_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr auto kRanksTime = 10min;
#else
constexpr auto kRanksTime = 2min;
#endif

// Once one rank has failed, the others get a moment to say what they saw.
void wait_for_all(const std::vector<std::unique_ptr<RankProcess>>& ranks) {
  Deadline deadline = after(kRanksTime);
  for (bool running = true; running && Clock::now() < deadline;) {
    std::this_thread::sleep_for(5ms);
    running = false;
    for (const auto& rank : ranks) {
      const std::optional<int> status = rank->status();
      running |= !status;
      if (status.value_or(0) != 0) deadline = std::min(deadline, after(2s));
    }
  }
}

void run_as_parent(int size) {
  const TempDir folder;
  fs::create_directory(folder / "shared");
  std::vector<std::unique_ptr<RankProcess>> ranks(size);
  for (int index = 0; index < size; ++index) {
    ranks[index] = std::make_unique<RankProcess>(index, size, folder.path());
  }
  wait_for_all(ranks);

  for (int index = 0; index < size; ++index) {
    const std::string log = read_file(ranks[index]->log());
    if (const size_t line = log.find("SKIPPED "); line != std::string::npos) {
      constexpr std::string_view kBeforeReason = " -- ";
      const size_t reason = log.find(kBeforeReason, line) + kBeforeReason.size();
      skip(log.substr(reason, log.find('\n', reason) - reason));
    }
    INFO("rank " << index << " of " << size << " wrote:\n" << log);
    constexpr int kStillRunning = -1;
    CHECK(ranks[index]->status().value_or(kStillRunning) == 0);
    CHECK(fs::exists(folder / fmt::format("rank-{}.started", index)));
  }
}

void run_as_child(const char* setting, DeviceKind kind, void (*body)(const Rank&)) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  CommunicatorOptions options{.peer_timeout = 1min};
  std::string folder_name;
  std::istringstream fields(setting);
  std::getline(fields >> options.rank >> options.size >> std::ws, folder_name);
  const fs::path folder = folder_name;

  const auto device = open_device(choose_device({kind}, options.rank));
  const auto communicator = connect_with_rings(*device, options, folder_exchanges(folder));
  std::ofstream(folder / fmt::format("rank-{}.started", options.rank)).put('\n');
  body({options.rank, options.size, *device, *communicator, folder / "shared"});
}

}  // namespace

void run_on_ranks(DeviceKind kind, std::initializer_list<int> sizes, void (*body)(const Rank&)) {
  if (const char* setting = std::getenv(kRankVariable)) return run_as_child(setting, kind, body);
  skip_unless_present(kind);
  for (const int size : sizes) run_as_parent(size);
}

}  // namespace lockstep::test
