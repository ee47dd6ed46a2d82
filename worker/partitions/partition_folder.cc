#include "worker/partitions/partition_folder.h"

#include <xxhash.h>

#include <algorithm>
#include <array>

#include "base/checksum.h"
#include "base/error.h"
#include "base/fingerprint.h"
#include "job/paths.h"
#include "job/table_logs.h"
#include "proto/job.pb.h"
#include "worker/partitions/ledger.h"

namespace lockstep {

namespace {

namespace fs = std::filesystem;
using std::chrono::nanoseconds;

// The ledger stores fingerprints, so this must not change.
constexpr int64_t kFingerprintBytes = int64_t{256} << 10;
// Writing the marker changes its folder too, and maybe a moment later.
constexpr std::chrono::milliseconds kMarkerSlack{100};

}  // namespace

PartitionFolder::PartitionFolder(const Partitions& options)
    : marker_(options.done_marker()),
      settle_seconds_(options.settle_seconds()),
      calendar_(options.pattern()) {
  try {
    folder_ = existing_path(options.folder(), "/");
    if (!is_folder(folder_))
      throw InputError("cannot list {}: it is not a folder", folder_.string());
    list_folder(folder_);
  } catch (const InputError& error) {
    throw InputError("partitions.folder: {}", error.what());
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
  std::vector<FolderEntry> entries;
  try {
    entries = list_folder(folder_ / relative);
  } catch (const InputError&) {
    if (is_object_path(folder_.native())) throw;
  }
  for (const FolderEntry& entry : entries) {
    const fs::path path = relative / entry.name;
    const bool is_folder = entry.kind == PathStatus::kFolder;
    const bool is_hidden = entry.name.find_first_of("._") == 0;
    if (is_folder && depth > 1) {
      list(path, depth - 1, listing);
    } else if (const auto minute = calendar_.minute_of(path.string()); minute && is_folder) {
      listing.minutes.push_back(*minute);
    } else {
      listing.stray = path;
      if (is_folder && !is_hidden && is_present(fs::path(entry.path) / marker_)) {
        listing.misnamed = std::max(listing.misnamed, path.string());
      }
    }
  }
}

std::optional<double> PartitionFolder::done_for(int64_t minute) {
  const PathStatus marker = status_of(path_of(minute) / marker_);
  if (marker.kind == PathStatus::kAbsent) return std::nullopt;
  const std::chrono::duration<double> age =
      std::chrono::system_clock::now().time_since_epoch() - nanoseconds(marker.modified_ns);
  if (age.count() < 0) first_seen_.emplace(minute, Clock::now());
  const auto seen = first_seen_.find(minute);
  return seen == first_seen_.end() ? age.count() : seconds_since(seen->second);
}

std::vector<std::string> PartitionFolder::files(int64_t minute, TableLogs& tables) const {
  const fs::path partition = path_of(minute);
  std::vector<std::string> files = files_in(partition, tables);
  std::erase(files, (partition / marker_).string());
  return files;
}

std::optional<PartitionFolder::Contents> PartitionFolder::contents(int64_t minute,
                                                                   TableLogs& tables) {
  const fs::path partition = path_of(minute);
  const PathStatus marker = status_of(partition / marker_);
  if (marker.kind == PathStatus::kAbsent) return std::nullopt;
  const nanoseconds marked(marker.changed_ns);
  Contents contents;
  nanoseconds changed{0};
  for (std::string& file : files(minute, tables)) {
    const PathStatus status = status_of(file);
    if (status.kind == PathStatus::kAbsent) continue;
    changed = std::max(changed, nanoseconds(status.changed_ns));
    const std::string_view name = std::string_view(file).substr(partition.native().size());
    // An object's times are in whole seconds.
    const std::array<int64_t, 2> facts = {status.bytes, is_object_path(file)
                                                            ? static_cast<int64_t>(status.version)
                                                            : status.changed_ns};
    contents.stamp = XXH3_64bits_withSeed(name.data(), name.size(), contents.stamp);
    contents.stamp = XXH3_64bits_withSeed(facts.data(), sizeof facts, contents.stamp);
    contents.bytes += status.bytes;
    if (status.bytes > 0) contents.files.push_back(std::move(file));
  }
  // Files that are removed, or copied under a hidden name, show only in the folder's time.
  const PathStatus folder = status_of(partition);
  if (folder.kind == PathStatus::kAbsent) return std::nullopt;
  changed = std::max(changed, nanoseconds(folder.changed_ns) - kMarkerSlack);
  const bool marker_is_last = !contents.files.empty() && changed <= marked;

  const std::chrono::duration<double> age =
      std::chrono::system_clock::now().time_since_epoch() - std::max(changed, marked);
  auto& [stamp, since] = changing_.try_emplace(minute, contents.stamp, Clock::now()).first->second;
  if (std::exchange(stamp, contents.stamp) != contents.stamp) since = Clock::now();
  contents.quiet_seconds = age.count() >= 0 ? age.count() : seconds_since(since);
  contents.is_settled = marker_is_last || contents.quiet_seconds >= settle_seconds_;
  if (age.count() >= 0) changing_.erase(minute);
  return contents;
}

PartitionFile PartitionFolder::identify(int64_t minute, const std::string& file,
                                        int64_t bytes) const {
  const Fingerprint print = fingerprint_of_start(file, bytes, kFingerprintBytes);
  const std::string name = file.substr(path_of(minute).native().size());
  PartitionFile contents;
  contents.set_bytes(print.bytes);
  contents.set_hash(print.hash);
  contents.set_name(hash_of(name));
  return contents;
}

std::string PartitionFolder::locate(int64_t minute, const std::string& file) const {
  const std::string partition = path_of(minute).string() + '/';
  if (file.starts_with(partition)) return file;
  const std::string name = '/' + calendar_.name_of(minute) + '/';
  const size_t at = file.rfind(name);
  return partition + (at == std::string::npos ? fs::path(file).filename().string()
                                              : file.substr(at + name.size()));
}

fs::path PartitionFolder::path_of(int64_t minute) const {
  return folder_ / calendar_.name_of(minute);
}

std::vector<std::string> done_partition_files(const Partitions& options) {
  PartitionFolder folder(options);
  const Schedule schedule = schedule_of(options);
  std::vector<std::string> files;
  TableLogs tables;
  for (const int64_t minute : folder.list().minutes) {
    if (minute < schedule.first.value_or(minute) || minute > schedule.last.value_or(minute) ||
        !folder.done_for(minute)) {
      continue;
    }
    for (std::string& file : folder.files(minute, tables)) files.push_back(std::move(file));
  }
  return files;
}

}  // namespace lockstep
