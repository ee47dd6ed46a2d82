#include "comm/folder_exchange.h"

#include <filesystem>
#include <thread>

#include "base/error.h"
#include "base/file.h"

namespace lockstep {

void FolderExchange::publish(const std::string& key, const std::string& id, Deadline /*deadline*/) {
  const std::filesystem::path file = folder_ + '/' + key;
  std::filesystem::create_directories(file.parent_path());
  replace_file(file, id, false);
}

std::string FolderExchange::fetch(const std::string& key, Deadline deadline) {
  while (true) {
    // Opening a folder makes NFS forget which names were not in it.
    std::filesystem::path file = folder_;
    for (const std::filesystem::path& name : std::filesystem::path(key)) {
      std::error_code absent;
      const std::filesystem::directory_iterator opened(file, absent);
      file /= name;
    }
    if (std::optional<std::string> id = read_small_file(file)) return *id;
    if (Clock::now() >= deadline) {
      throw RunError("another rank did not start in time: none has published {}", key);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

RingExchanges folder_exchanges(const std::string& folder) {
  return [folder](int ring) {
    return std::make_unique<FolderExchange>(fmt::format("{}/ring-{}", folder, ring));
  };
}

}  // namespace lockstep
