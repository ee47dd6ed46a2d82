// What is on the disk in `partitions.folder`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/deadline.h"
#include "worker/partitions/calendar.h"

namespace lockstep {

class Partitions;

class PartitionFolder {
 public:
  struct Listing {
    // In order, done or not.
    std::vector<int64_t> minutes;
    // A path that does not fit the pattern, or empty.
    std::string stray;
  };

  // Throws InputError if the folder does not exist.
  explicit PartitionFolder(const Partitions& options);

  const PartitionCalendar& calendar() const { return calendar_; }
  Listing list() const;
  // The age of its marker, in seconds. Nothing if it has none.
  std::optional<double> done_for(int64_t minute);
  // Sorted, and without the marker.
  std::vector<std::string> files(int64_t minute) const;

 private:
  void list(const std::filesystem::path& relative, int depth, Listing& listing) const;

  std::filesystem::path folder_;
  std::string marker_;
  PartitionCalendar calendar_;
  // For markers that the file system dates in the future.
  std::map<int64_t, Clock::time_point> first_seen_;
};

// The files of every partition from `first` to `last` that is done.
std::vector<std::string> done_partition_files(const Partitions& options);

}  // namespace lockstep
