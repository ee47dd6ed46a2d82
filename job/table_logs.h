// Some folders of data have a log that says which of their files are live: a Delta Lake table
// keeps the files that it has removed, and a Spark stream those that it never committed.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

namespace lockstep {

struct FolderEntry;

class TableLogs {
 public:
  // The table's folder, if `file` lies in a table that does not hold it. Throws InputError for a
  // table whose rows cannot be told from its log and its files.
  std::optional<std::filesystem::path> table_without(const std::filesystem::path& file);
  // Throws InputError if `folder` is a table, and a file of it is missing. Its `entries` save
  // asking a store for each kind of log.
  void require_whole(const std::filesystem::path& folder, std::span<const FolderEntry> entries);

 private:
  struct Table {
    std::filesystem::path folder;
    // Relative to it.
    std::set<std::string> live;
  };

  const Table* table_around(const std::filesystem::path& folder, bool may_have_log = true);

  std::map<std::filesystem::path, Table> tables_;
  std::map<std::filesystem::path, const Table*> around_;
};

}  // namespace lockstep
