// What is on the disk in `partitions.folder`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/deadline.h"
#include "job/calendar.h"
#include "proto/checkpoint.pb.h"

namespace lockstep {

class Partitions;
class TableLogs;

class PartitionFolder {
 public:
  struct Listing {
    // In order, done or not.
    std::vector<int64_t> minutes;
    // A path that does not fit the pattern, or empty.
    std::string stray;
    // A folder that is as deep as a partition's and does not fit it, or empty.
    std::string misnamed;
  };
  // A partition that is done.
  struct Contents {
    // Sorted, and without the marker and the files that are empty.
    std::vector<std::string> files;
    int64_t bytes = 0;
    // A hash that changes whenever a file does.
    uint64_t stamp = 0;
    // The marker was written last, or nothing has changed for `settle_seconds`.
    bool is_settled = false;
    // Since its last change.
    double quiet_seconds = 0;
  };

  // Throws InputError if the folder does not exist.
  explicit PartitionFolder(const Partitions& options);

  const PartitionCalendar& calendar() const { return calendar_; }
  Listing list() const;
  // The age of its marker, in seconds. Nothing if it has none.
  std::optional<double> done_for(int64_t minute);
  // Sorted, and without the marker.
  std::vector<std::string> files(int64_t minute, TableLogs& tables) const;
  // Nothing if it is not done.
  std::optional<Contents> contents(int64_t minute, TableLogs& tables);
  // Reads a little of one of a partition's files: of all of it, or of its first `bytes`.
  PartitionFile identify(int64_t minute, const std::string& file, int64_t bytes = INT64_MAX) const;
  // Where one of a partition's files is, if `folder` has moved since `file` was listed.
  std::string locate(int64_t minute, const std::string& file) const;
  std::filesystem::path path_of(int64_t minute) const;

 private:
  void list(const std::filesystem::path& relative, int depth, Listing& listing) const;

  std::filesystem::path folder_;
  std::string marker_;
  double settle_seconds_;
  PartitionCalendar calendar_;
  // For markers that the file system dates in the future.
  std::map<int64_t, Clock::time_point> first_seen_;
  // Likewise for partitions that have not settled: a stamp, and when it was first seen.
  std::map<int64_t, std::pair<uint64_t, Clock::time_point>> changing_;
};

// The files of every partition from `first` to `last` that is done.
std::vector<std::string> done_partition_files(const Partitions& options);

}  // namespace lockstep
