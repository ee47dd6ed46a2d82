#include "job/table_logs.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "base/scan.h"
#include "base/storage.h"
#include "job/paths.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

[[noreturn]] void refuse(const fs::path& table, std::string_view what) {
  throw InputError(
      "{} is {}, so its files alone do not give its rows. Export them to a folder of plain "
      "Parquet, as Spark's df.write.parquet(FOLDER) does.",
      table.string(), what);
}

// The user may have no right to the folders around the data.
template <typename Look>
bool sees(const Look& look) {
  try {
    return look();
  } catch (const InputError&) {
    return false;
  }
}

// The files whose names are a number and then `suffix`.
std::map<int64_t, fs::path> numbered_files(const fs::path& folder, std::string_view suffix) {
  std::map<int64_t, fs::path> files;
  for (const auto& [path, name, kind] : list_folder(folder)) {
    int64_t number = 0;
    const auto [rest, error] = std::from_chars(name.data(), name.data() + name.size(), number);
    if (error == std::errc() && rest == suffix) files[number] = path;
  }
  return files;
}

void for_each_action(const fs::path& path, const std::function<void(const Json&)>& visit) {
  std::stringstream file;
  for_each_block(path, [&](std::string_view block) { file << block; });
  int64_t number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    // Spark's logs open with their version.
    if (line.empty() || (number == 1 && line == "v1")) continue;
    try {
      visit(Json::parse(line));
    } catch (const Json::exception&) {
      throw InputError("{}:{}: the table's log is damaged here. Copy the table again.",
                       path.string(), number);
    }
  }
}

// A feature that a reader must know may change which rows a table has. These do so only in ways
// that the log shows, if at all.
bool is_known_delta_feature(std::string_view name) {
  static const std::set<std::string_view> known = {
      "columnMapping", "deletionVectors",     "timestampNtz",     "typeWidening",
      "v2Checkpoint",  "vacuumProtocolCheck", "variantShredding", "variantType"};
  return known.contains(name.substr(0, name.rfind("-preview")));
}

// https://github.com/delta-io/delta/blob/master/PROTOCOL.md
std::set<std::string> live_in_delta_table(const fs::path& table) {
  const std::map<int64_t, fs::path> commits = numbered_files(table / "_delta_log", ".json");
  if (commits.empty() || commits.rbegin()->first + 1 != std::ssize(commits)) {
    refuse(table, "a Delta Lake table whose log no longer starts at version 0");
  }
  // Whether a deletion vector hides some of each file's rows.
  std::map<std::string, bool> files;
  bool maps_columns = false;
  std::vector<std::string> features;
  for (const auto& [version, path] : commits) {
    // A commit may add a file that it also removes, in either order.
    std::map<std::string, bool> added;
    for_each_action(path, [&](const Json& action) {
      const auto path_in = [&](const char* name) {
        return percent_decoded(action.at(name).at("path").get<std::string>());
      };
      if (action.contains("remove")) files.erase(path_in("remove"));
      if (action.contains("add")) {
        added[path_in("add")] = !action.at("add").value("deletionVector", Json()).is_null();
      }
      if (action.contains("protocol")) {
        const Json listed = action.at("protocol").value("readerFeatures", Json());
        features = (listed.is_null() ? Json::array() : listed).get<std::vector<std::string>>();
      }
      if (!action.contains("metaData")) return;
      const Json settings = action.at("metaData").value("configuration", Json::object());
      maps_columns = settings.value("delta.columnMapping.mode", "none") != "none";
    });
    for (const auto& [name, hides_rows] : added) files[name] = hides_rows;
  }
  for (const std::string& feature : features) {
    if (!is_known_delta_feature(feature))
      refuse(table, "a Delta Lake table with the feature " + quote(feature));
  }
  if (maps_columns) refuse(table, "a Delta Lake table with column mapping");
  std::set<std::string> live;
  for (const auto& [name, hides_rows] : files) {
    if (hides_rows) refuse(table, "a Delta Lake table with deletion vectors");
    live.insert(name);
  }
  return live;
}

// Its paths are absolute, and the folder may have been copied since, so they are matched by their
// ends. A compact log repeats all those before it.
std::set<std::string> live_in_spark_stream(const fs::path& table) {
  std::set<std::string> names;
  for (const char* suffix : {"", ".compact"}) {
    for (const auto& [batch, path] : numbered_files(table / "_spark_metadata", suffix)) {
      for_each_action(path, [&](const Json& entry) {
        names.insert(fs::path(percent_decoded(entry.at("path").get<std::string>())).filename());
      });
    }
  }
  std::set<std::string> live;
  for (std::vector<std::string> folders = {table}; !folders.empty();) {
    const std::vector<FolderEntry> entries = list_folder(folders.back());
    folders.pop_back();
    for (const auto& [path, name, kind] : entries) {
      if (std::error_code ignored; kind == PathStatus::kFolder && !fs::is_symlink(path, ignored))
        folders.push_back(path);
      if (names.contains(name)) live.insert(fs::path(path).lexically_relative(table));
    }
  }
  return live;
}

bool is_iceberg_table(const fs::path& folder) {
  for (const auto& [path, name, kind] : list_folder(folder / "metadata")) {
    // Such as v3.metadata.json, or 00003-UUID.metadata.json.
    if (name.ends_with(".metadata.json") && is_digit(name[name.starts_with('v') ? 1 : 0]))
      return true;
  }
  return false;
}

// Whether live_files() looks into it.
bool may_be_log(const FolderEntry& entry) {
  return entry.name == "_delta_log" || entry.name == "_spark_metadata" || entry.name == ".hoodie" ||
         entry.name == "metadata";
}

std::optional<std::set<std::string>> live_files(const fs::path& folder) {
  const auto has = [&](const char* name) {
    return sees([&] { return is_folder(folder / name / ""); });
  };
  if (has("_delta_log")) return live_in_delta_table(folder);
  if (has("_spark_metadata")) return live_in_spark_stream(folder);
  if (has(".hoodie")) refuse(folder, "an Apache Hudi table");
  if (sees([&] { return is_iceberg_table(folder); })) refuse(folder, "an Apache Iceberg table");
  return std::nullopt;
}

}  // namespace

const TableLogs::Table* TableLogs::table_around(const fs::path& folder, bool may_have_log) {
  if (const auto known = around_.find(folder); known != around_.end()) return known->second;
  const Table* table = nullptr;
  if (auto live = may_have_log ? live_files(folder) : std::nullopt) {
    table = &(tables_[folder] = {folder, std::move(*live)});
  } else if (folder.has_relative_path() && !is_bucket(folder.native())) {
    table = table_around(folder.parent_path());
  }
  return around_[folder] = table;
}

std::optional<fs::path> TableLogs::table_without(const fs::path& file) {
  const fs::path path = normal_path(file);
  const Table* table = table_around(path.parent_path());
  if (table == nullptr || table->live.contains(path.lexically_relative(table->folder))) {
    return std::nullopt;
  }
  return table->folder;
}

void TableLogs::require_whole(const fs::path& folder, std::span<const FolderEntry> entries) {
  const fs::path path = fs::path(normal_path(folder / "")).parent_path();
  const Table* table = table_around(path, std::ranges::any_of(entries, may_be_log));
  if (table == nullptr || table->folder != path) return;
  for (const std::string& name : table->live) {
    if (!fs::path(name).is_absolute() && is_present(path / name)) continue;
    throw InputError(
        "the table {} holds {}, which is not in its folder. Copy the whole table, or export "
        "its rows to a folder of plain Parquet.",
        path.string(), name);
  }
}

}  // namespace lockstep
