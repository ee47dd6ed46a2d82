#include "job/paths.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <span>

#include "base/error.h"
#include "base/storage.h"
#include "base/suggest.h"
#include "job/globs.h"
#include "job/limits.h"
#include "job/table_logs.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestPath = 4096;
constexpr size_t kMostSiblingsCompared = 1000;

std::string shown(const fs::path& path) { return quote(path.string(), kLongestPath); }

// Markers and checksums, such as _SUCCESS and .part-0.crc.
bool is_bookkeeping(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name.starts_with('_');
}

[[noreturn]] void throw_missing(const fs::path& path) {
  std::vector<std::string> siblings;
  try {
    if (!is_bucket(path.native())) {
      for (const FolderEntry& entry : list_folder(path.parent_path())) {
        if (siblings.size() < kMostSiblingsCompared) siblings.push_back(entry.name);
      }
    }
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): then there is no hint
  }
  std::ranges::sort(siblings);
  const std::string hint = suggest(path.filename().string(), siblings);
  if (is_object_path(path.native()) && !hint.starts_with("Did"))
    throw InputError("{} does not exist.", shown(path));
  throw InputError("{} does not exist. {}", shown(path),
                   hint.starts_with("Did")
                       ? hint
                       : "Paths in a job file or in --set start at that file's folder, and others "
                         "on the command line at the current one.");
}

bool ends_with_any(const fs::path& path, std::initializer_list<std::string_view> ends) {
  return std::ranges::any_of(ends,
                             [&](std::string_view end) { return path.native().ends_with(end); });
}

// As HDFS, Flume, Chrome, WinSCP and others name a file while they write it.
bool is_unfinished(const fs::path& path) {
  return ends_with_any(path, {"._COPYING_", ".tmp", ".inprogress", ".crdownload", ".filepart"});
}

// Finds the data files in folders.
class Search {
 public:
  Search(std::vector<std::string>& files, TableLogs& tables) : files_(files), tables_(tables) {}

  // `path` was not named by the user, so it may turn out not to be data.
  void add_found(const fs::path& path, PathStatus::Kind kind) {
    if (kind != PathStatus::kFile) {
      add_named(path, kind);
    } else if (is_unfinished(path)) {
      unfinished_ = path;
    } else if (!ends_with_any(path, {"~", ".bak"}) && !tables_.table_without(path)) {
      add_file(path);
    }
  }

  void add_named(const fs::path& path, PathStatus::Kind kind) {
    if (kind == PathStatus::kFile) {
      require_live(path);
      add_file(path);
    } else if (kind == PathStatus::kFolder) {
      const std::vector<FolderEntry> entries = list_folder(path);
      tables_.require_whole(path, entries);
      for (const FolderEntry& entry : entries) {
        if (!is_bookkeeping(entry.path)) add_found(entry.path, entry.kind);
      }
    } else if (kind == PathStatus::kOther) {
      throw InputError(
          "{} is a pipe or a device, which cannot be read twice. Save its rows to a file, or use "
          "data.pipe_command.",
          shown(path));
    } else {
      throw InputError("{} is a link to nothing, or cannot be looked at. Fix it or remove it.",
                       shown(path));
    }
  }

  void require_all_finished() const {
    if (unfinished_.empty()) return;
    throw InputError(
        "{} looks like a file that is still being written. Wait until it is whole, remove it, or "
        "name it in the job.",
        shown(unfinished_));
  }

 private:
  void add_file(const fs::path& path) {
    files_.push_back(path);
    if (files_.size() <= kMaxFiles) return;
    throw InputError("there are more files than the limit of {}, at {}. Join them into fewer.",
                     kMaxFiles, shown(path));
  }

  // A shell may have made the list, from a glob.
  void require_live(const fs::path& path) {
    const auto table = path.extension() == ".parquet" ? tables_.table_without(path) : std::nullopt;
    if (!table) return;
    throw InputError(
        "{} is not part of the table {}, whose log has removed it or never added it. Name the "
        "table's folder, or copy the file out of it.",
        shown(path), shown(*table));
  }

  std::vector<std::string>& files_;
  TableLogs& tables_;
  fs::path unfinished_;
};

// `gunzip --keep` leaves both, and the rows would be trained twice.
bool is_packed_twin(const std::string& file, std::span<const std::string> sorted_files) {
  return ends_with_any(file, {".gz", ".zst", ".bz2", ".xz", ".lz4"}) &&
         std::ranges::binary_search(sorted_files, fs::path(file).replace_extension().string());
}

void require_no_packed_twins(std::span<const std::string> sorted_files) {
  for (const std::string& file : sorted_files) {
    if (!is_packed_twin(file, sorted_files)) continue;
    throw InputError(
        "{} and {} look like two copies of one file. Remove one, or name the files to read.",
        shown(fs::path(file).replace_extension()), shown(file));
  }
}

}  // namespace

std::string absolute_path(const std::string& path, const std::string& folder) {
  if (is_url(path)) return checked_object_path(normal_path(checked_object_path(path)));
  // ".." stays, since what it means after a symbolic link is the file system's to say.
  fs::path clean;
  for (const fs::path& part : fs::absolute(fs::path(folder.empty() ? "." : folder) / path)) {
    if (!part.empty() && part != ".") clean /= part;
  }
  return clean;
}

std::string existing_path(const std::string& path, const std::string& folder) {
  if (path.empty()) throw InputError("the path is empty");
  std::string absolute = absolute_path(path, folder);
  if (!is_present(absolute)) throw_missing(absolute);
  return absolute;
}

void append_files(const std::string& pattern, const std::string& folder,
                  std::vector<std::string>& files, TableLogs& tables) {
  if (pattern.empty()) throw InputError("the path is empty");
  const std::string absolute = absolute_path(pattern, folder);
  const auto before = std::ssize(files);
  Search search(files, tables);
  if (const PathStatus status = status_of(absolute); status.kind != PathStatus::kAbsent) {
    search.add_named(absolute, status.kind);
  } else if (pattern.find_first_of("*?[{") == std::string::npos) {
    throw_missing(absolute);
  } else {
    for (const std::string& match : matches_of(pattern, absolute_path("", folder)))
      search.add_found(absolute_path(match, folder), status_of(match).kind);
  }
  search.require_all_finished();
  if (std::ssize(files) == before) throw InputError("{} matches no file", shown(absolute));
  std::sort(files.begin() + before, files.end());
  require_no_packed_twins(std::span(files).subspan(before));
}

std::vector<std::string> expand_path(const std::string& pattern, const std::string& folder) {
  std::vector<std::string> files;
  TableLogs tables;
  append_files(pattern, folder, files, tables);
  return files;
}

bool search_reaches(const std::string& folder, const std::string& path) {
  fs::path below;
  if (std::error_code error; is_object_path(folder) || is_object_path(path)) {
    below = fs::path(path).lexically_relative(folder);
  } else if (is_folder(folder)) {
    below = fs::weakly_canonical(absolute_path(path, "."), error)
                .lexically_relative(fs::canonical(folder, error));
  }
  // ".." is left out as any name with a dot is.
  return below == "." ||
         (!below.empty() && std::none_of(below.begin(), below.end(), is_bookkeeping));
}

std::vector<std::string> files_in(const std::string& folder) {
  TableLogs tables;
  return files_in(folder, tables);
}

std::vector<std::string> files_in(const std::string& folder, TableLogs& tables) {
  std::vector<std::string> files;
  Search(files, tables).add_named(folder, status_of(folder).kind);
  std::ranges::sort(files);
  std::vector<std::string> single;
  std::ranges::remove_copy_if(files, std::back_inserter(single),
                              [&](const std::string& file) { return is_packed_twin(file, files); });
  return single;
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at + 1, 2);
    unsigned char code = 0;
    const bool escapes =
        text[at] == '%' && digits.size() == 2 &&
        std::from_chars(digits.begin(), digits.end(), code, 16).ptr == digits.end();
    plain += escapes ? static_cast<char>(code) : text[at];
    if (escapes) at += digits.size();
  }
  return plain;
}

}  // namespace lockstep
