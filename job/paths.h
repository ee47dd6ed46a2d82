// Relative paths start at `folder`, and s3:// paths are absolute. Faults throw InputError.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

class TableLogs;

std::string absolute_path(const std::string& path, const std::string& folder);

// The absolute path of a file or folder that must exist.
std::string existing_path(const std::string& path, const std::string& folder);

// The files that a file name, a folder or a glob stands for: absolute, sorted, and at least one.
// A name that exists is never read as a glob. In folders, which are searched to any depth, names
// that start with "." or "_" are left out. So are backups, and files that a table's log has
// removed.
std::vector<std::string> expand_path(const std::string& pattern, const std::string& folder);

// The same, after those that a list has so far. It stops once the list is longer than kMaxFiles.
void append_files(const std::string& pattern, const std::string& folder,
                  std::vector<std::string>& files, TableLogs& tables);

// As expand_path, for a folder that may hold none. Files that are being written are left out, and
// so is X.gz beside X.
std::vector<std::string> files_in(const std::string& folder);
// The same, but it goes by the logs as `tables` first saw them.
std::vector<std::string> files_in(const std::string& folder, TableLogs& tables);

// Whether `folder` is one, and a search of it would take in `path`, which need not exist yet.
bool search_reaches(const std::string& folder, const std::string& path);

// %3A stands for a colon. A percent sign without two digits stands for itself.
std::string percent_decoded(std::string_view text);

// The fields of the message Paddle that name files or folders to read.
inline constexpr std::array kPaddlePathFields = {"main_program", "startup_program", "trainer_desc",
                                                 "data_feed_desc", "params"};

}  // namespace lockstep
