#include "base/retention.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <limits>
#include <sstream>
#include <tuple>
#include <vector>

#include "base/error.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// 0 unless it is a plain file.
int64_t size_of_file(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

// Rotation alone would keep a file that is far past the limit. Only its newest lines stay.
void cut_if_huge(const std::string& path) {
  if (size_of_file(path) <= 2 * kRotatedBytes) return;
  std::ifstream file(path);
  file.seekg(-kRotatedBytes, std::ios::end);
  file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  std::ostringstream newest;
  newest << file.rdbuf();
  replace_file(path, newest.view(), /*durable=*/false);
}

bool rotate_if_full(const std::string& path) {
  if (size_of_file(path) < kRotatedBytes) return false;
  const std::string older = rotated_path(path);
  if (std::rename(path.c_str(), older.c_str()) != 0) {
    throw RecurringError("cannot rename {} to {}: {}", path, older, last_system_error());
  }
  return true;
}

}  // namespace

std::string rotated_path(const std::string& path) { return path + ".1"; }

Descriptor open_rotating(const std::string& path) {
  if (rotate_if_full(path)) cut_if_huge(rotated_path(path));
  return open_for_writing(path, O_APPEND);
}

void append_rotating(const std::string& path, std::string_view lines) {
  write_all(open_rotating(path), lines, path);
}

void remove_rotating(const std::string& path) {
  unlink(path.c_str());
  unlink(rotated_path(path).c_str());
}

void rotate_own_log() try {
  // Read once: another process may rotate the same log, and the link would follow the old file.
  static const fs::path path = fs::read_symlink("/proc/self/fd/2");
  // Unlike stat, this does not wait for a network file system.
  if (path.extension() != ".log" || lseek(STDERR_FILENO, 0, SEEK_CUR) < kRotatedBytes) return;
  rotate_if_full(path);
  const Descriptor fresh = open_for_writing(path, O_APPEND);
  dup2(fresh.get(), STDOUT_FILENO);
  dup2(fresh.get(), STDERR_FILENO);
} catch (const std::runtime_error&) {
  // The next call tries again.
}

void remove_oldest_files(const std::string& folder, const FolderLimit& limit) {
  std::vector<std::tuple<fs::file_time_type, fs::path, int64_t>> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    std::error_code gone;
    if (entry->path().filename().string().starts_with(limit.prefix) &&
        entry->is_regular_file(gone)) {
      files.emplace_back(entry->last_write_time(gone), entry->path(), size_of_file(entry->path()));
    }
  }
  std::ranges::sort(files, std::greater());
  int64_t count = 0;
  int64_t total = 0;
  for (const auto& [time, path, bytes] : files) {
    total += bytes;
    if (++count > 1 && (count > limit.files || total > limit.bytes)) unlink(path.c_str());
  }
}

}  // namespace lockstep
