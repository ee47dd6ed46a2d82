#include "worker/partitions/partition_folder.h"

#include <algorithm>

#include "core/error.h"
#include "proto/job.pb.h"
#include "worker/job/paths.h"
#include "worker/partitions/ledger.h"

namespace lockstep {

namespace fs = std::filesystem;

PartitionFolder::PartitionFolder(const Partitions& options)
    : marker_(options.done_marker()), calendar_(options.pattern()) {
  try {
    folder_ = existing_path(options.folder(), "/");
  } catch (const InputError& error) {
    throw InputError("partitions.folder: {}", error.what());
  }
  std::error_code error;
  const fs::directory_iterator probe(folder_, error);
  if (error) {
    throw InputError("partitions.folder: cannot list {}: {}", folder_.string(), error.message());
  }
}

PartitionFolder::Listing PartitionFolder::list() const {
  Listing listing;
  list({}, calendar_.depth(), listing);
  std::ranges::sort(listing.minutes);
  return listing;
}

// Others make and remove folders meanwhile, so one that cannot be read is left for the next look.
void PartitionFolder::list(const fs::path& relative, int depth, Listing& listing) const {
  std::error_code error;
  for (fs::directory_iterator entry(folder_ / relative, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path path = relative / entry->path().filename();
    std::error_code vanished;
    const bool is_folder = entry->is_directory(vanished);
    if (is_folder && depth > 1) {
      list(path, depth - 1, listing);
    } else if (const auto minute = calendar_.minute_of(path.string()); minute && is_folder) {
      listing.minutes.push_back(*minute);
    } else {
      listing.stray = path;
    }
  }
}

std::optional<double> PartitionFolder::done_for(int64_t minute) {
  std::error_code error;
  const fs::file_time_type written =
      fs::last_write_time(folder_ / calendar_.name_of(minute) / marker_, error);
  if (error) return std::nullopt;
  const std::chrono::duration<double> age = fs::file_time_type::clock::now() - written;
  if (age.count() < 0) first_seen_.emplace(minute, Clock::now());
  const auto seen = first_seen_.find(minute);
  return seen == first_seen_.end() ? age.count() : seconds_since(seen->second);
}

std::vector<std::string> PartitionFolder::files(int64_t minute) const {
  const fs::path partition = folder_ / calendar_.name_of(minute);
  std::vector<std::string> files = files_in(partition);
  std::erase(files, (partition / marker_).string());
  return files;
}

std::vector<std::string> done_partition_files(const Partitions& options) {
  PartitionFolder folder(options);
  const Schedule schedule = schedule_of(options);
  std::vector<std::string> files;
  for (const int64_t minute : folder.list().minutes) {
    if (minute < schedule.first.value_or(minute) || minute > schedule.last.value_or(minute) ||
        !folder.done_for(minute)) {
      continue;
    }
    for (std::string& file : folder.files(minute)) files.push_back(std::move(file));
  }
  return files;
}

}  // namespace lockstep
