#include "worker/results/named_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/error.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// As in Linux.
constexpr int kMostLinks = 40;

// Where a path's links lead, which need not exist. It stops at a link in /proc, which stands for an
// open descriptor and not for a name.
fs::path end_of_links(fs::path path) {
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, error); ++links) {
    const fs::path folder = fs::canonical(fs::absolute(path).parent_path());
    if (folder.native().starts_with("/proc/")) return folder / path.filename();
    path = folder / fs::read_symlink(path);
  }
  return path;
}

int open_in_place(const fs::path& path) {
  // Opening these again would lose the shell's offset, and fails for a socket.
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO}) {
    if (path == fs::path(fmt::format("/proc/{}/fd/{}", getpid(), standard)))
      return fcntl(standard, F_DUPFD_CLOEXEC, 0);
  }
  return open(path.c_str(), O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
}

}  // namespace

void write_named_file(const std::string& path,
                      const std::function<void(const Descriptor&)>& write) {
  const auto require = [&](bool holds) {
    if (!holds) throw RecurringError("cannot write {}: {}", path, last_system_error());
  };
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  // The kernel refuses a loop of links, and another user's link in a folder such as /tmp.
  require(exists || errno == ENOENT);
  const fs::path end = end_of_links(path);
  if (!exists || (S_ISREG(status.st_mode) && !fs::is_symlink(end))) return replace_file(end, write);
  const Descriptor file(open_in_place(end));
  require(static_cast<bool>(file));
  write(file);
}

}  // namespace lockstep
