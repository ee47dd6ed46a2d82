#include "cli/log_tail.h"

#include <filesystem>
#include <fstream>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// "12:34:56 "
constexpr size_t kTimeWidth = 9;
constexpr size_t kWarningsRemembered = 1000;

std::map<std::string, int64_t> log_sizes(const std::string& folder) {
  std::map<std::string, int64_t> sizes;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    const auto size = static_cast<int64_t>(entry->file_size(error));
    if (!error && name.starts_with("rank-") && name.ends_with(".log")) sizes[name] = size;
  }
  return sizes;
}

}  // namespace

LogTail::LogTail(std::string folder) : folder_(std::move(folder)) {
  for (const auto& [name, size] : log_sizes(folder_)) logs_[name].offset = size;
}

std::string LogTail::read() {
  std::string lines;
  for (const auto& [name, size] : log_sizes(folder_)) {
    Log& log = logs_[name];
    if (size <= log.offset) continue;
    std::ifstream file(folder_ + "/" + name);
    file.seekg(log.offset);
    for (std::string line; log.offset < size && std::getline(file, line) && !file.eof();) {
      log.offset += std::ssize(line) + 1;
      if (should_show(line, name == "rank-0.log", log)) lines += line + "\n";
    }
  }
  return lines;
}

bool LogTail::should_show(const std::string& line, bool first_rank, Log& log) {
  if (line.size() <= kTimeWidth || line[2] != ':' || line[5] != ':') return log.showing;
  const std::string text = line.substr(kTimeWidth);
  if (text.starts_with("info: ")) log.showing = first_rank;
  if (text.starts_with("error: ")) log.showing = false;
  if (text.starts_with("warning: ")) {
    if (warnings_.size() >= kWarningsRemembered) warnings_.clear();
    log.showing = warnings_.insert(text).second;
  }
  return log.showing;
}

}  // namespace lockstep
