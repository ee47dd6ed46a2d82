#include "cli/standard_input.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/unnamed_file.h"
#include "proto/data.pb.h"

namespace lockstep {
namespace {

constexpr std::string_view kStandardInput = "/dev/stdin";

// 0 at the end.
size_t read_some(std::string& buffer) {
  const int seconds = Data().read_timeout_seconds();
  while (true) {
    pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    const int ready = poll(&input, 1, seconds * 1000);
    if (ready == 0) throw InputError("standard input gave nothing for {} s", seconds);
    const ssize_t bytes = ready < 0 ? -1 : read(STDIN_FILENO, buffer.data(), buffer.size());
    if (bytes >= 0) return bytes;
    if (errno != EINTR && errno != EAGAIN) {
      throw InputError("cannot read standard input: {}", last_system_error());
    }
  }
}

}  // namespace

void spool_standard_input(std::vector<std::string>& files) {
  std::ranges::replace(files, std::string("-"), std::string(kStandardInput));
  const auto uses = std::ranges::count(files, kStandardInput);
  if (uses == 0) return;
  if (uses > 1) throw InputError("standard input is named twice; name it once");
  std::error_code error;
  const std::string path = std::filesystem::temp_directory_path(error);
  const Descriptor copy = error ? Descriptor() : unnamed_file_in(path);
  if (!copy) {
    throw RunError("cannot make a temporary file for standard input: {}; set TMPDIR",
                   error ? error.message() : last_system_error());
  }
  std::string buffer(size_t{1} << 16, '\0');
  while (const size_t bytes = read_some(buffer)) {
    write_all(copy, std::string_view(buffer).substr(0, bytes), path);
  }
  expect(dup2(copy.get(), STDIN_FILENO) >= 0, "standard input can be replaced");
}

std::string path_for_children(const std::string& file) {
  return file == kStandardInput ? fmt::format("/proc/{}/fd/0", getpid()) : file;
}

}  // namespace lockstep
