#include "store/versions.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/json.h"
#include "base/output_folder.h"
#include "base/storage.h"
#include "base/utf8.h"
#include "store/patched_model.h"
#include "store/stored_format.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxVersionNumber = int64_t{1} << 56;

struct OptionalChecksum {
  const char* key;
  std::optional<uint64_t> Version::* member;
  bool of_base;
};
constexpr std::array<OptionalChecksum, 3> kOptionalChecksums = {
    {{"delta_checksum", &Version::delta_checksum, false},
     {"parent_checksum", &Version::parent_checksum, false},
     {"job_checksum", &Version::job_checksum, true}}};

template <typename Number>
bool parse_number(const std::string& text, Number& number, int base = 10) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return error == std::errc() && end == text.data() + text.size();
}

// Empty if the file is there, or is not an output folder's model.
std::vector<std::string> published_files_for(const std::string& path) {
  const OutputFolder folder = OutputFolder::beside(path);
  if (is_present(path) || fs::path(path).filename() != OutputFolder().model()) return {};
  const std::vector<Version> all = list_versions(folder.published());
  if (all.empty()) return {};
  require_known_versions(folder.published());
  if (!chain_of(all).empty()) return files_of(folder.published(), chain_of(all));
  throw InputError("{} lacks the base or a delta that version {} builds on; copy them all",
                   folder.published(), all.back().number);
}

// The job may publish between the listing and the opening, and remove what was listed.
auto with_files_of(const std::string& path, const auto& open) {
  const std::vector<std::string> files = published_files_for(path);
  try {
    return open(files);
  } catch (const InputError&) {
    const std::vector<std::string> now = published_files_for(path);
    if (now == files) throw;
    return open(now);
  }
}

}  // namespace

std::string Version::folder_name() const {
  return fmt::format("{:06}-{}", number, is_base ? "base" : "delta");
}

std::string json_text(const Version& version) {
  Json json = {{"version", version.number},
               {"kind", version.is_base ? "base" : "delta"},
               {"partition", valid_utf8(version.partition)},
               {"step", version.step},
               {"checksum", fmt::format("{:016x}", version.checksum)}};
  for (const auto& [key, member, of_base] : kOptionalChecksums) {
    if (version.*member && of_base == version.is_base)
      json[key] = fmt::format("{:016x}", *(version.*member));
  }
  json[kPublishedFormat.key] = kPublishedFormat.version;
  return json_line(json);
}

std::optional<Version> read_version(const fs::path& folder) {
  JsonMembers members =
      read_json_members(folder / kVersionFileName, kPublishedFormat).value_or(JsonMembers());
  Version version{.is_base = members["kind"] == "base", .partition = members["partition"]};
  if (!parse_number(members["version"], version.number) || version.number > kMaxVersionNumber ||
      !parse_number(members["step"], version.step) ||
      !parse_number(members["checksum"], version.checksum, 16)) {
    return std::nullopt;
  }
  for (const auto& [key, member, of_base] : kOptionalChecksums) {
    if (uint64_t checksum = 0; parse_number(members[key], checksum, 16)) version.*member = checksum;
  }
  return version;
}

void require_known_version(const fs::path& folder) {
  read_json_members(folder / kVersionFileName, kPublishedFormat);
}

void require_known_versions(const fs::path& published) {
  for (const FolderEntry& entry : list_folder(published)) require_known_version(entry.path);
}

std::vector<Version> list_versions(const fs::path& published, std::span<const Version> earlier) {
  std::vector<Version> versions;
  for (const auto& [path, name, kind] : list_folder(published)) {
    Version version{.is_base = name.ends_with("base")};
    std::from_chars(name.data(), name.data() + name.size(), version.number);
    if (version.number < 1 || version.number > kMaxVersionNumber) continue;
    if (name != version.folder_name()) continue;
    const auto same = std::ranges::equal_range(earlier, version.number, {}, &Version::number);
    const bool is_known = std::ranges::count(same, version.is_base, &Version::is_base) > 0;
    // A store cannot rename a folder into place, so this file is written last.
    if (!is_object_path(path) || is_known || is_present(fs::path(path) / kVersionFileName))
      versions.push_back(version);
  }
  std::ranges::sort(versions, {}, &Version::number);
  return versions;
}

std::span<const Version> chain_of(std::span<const Version> versions) {
  for (size_t length = 1; length <= versions.size(); ++length) {
    const std::span<const Version> chain = versions.last(length);
    if (chain.front().number + std::ssize(chain) - 1 != chain.back().number) break;
    if (chain.front().is_base) return chain;
  }
  return {};
}

std::vector<std::string> files_of(const fs::path& published, std::span<const Version> chain) {
  std::vector<std::string> files;
  for (const Version& link : chain) {
    const OutputFolder folder(published / link.folder_name());
    require_known_version(folder.path());
    files.push_back(link.is_base ? folder.model() : folder / kDeltaFileName);
  }
  return files;
}

bool has_model(const std::string& path) {
  return is_present(path) || !list_versions(OutputFolder::beside(path).published()).empty();
}

std::unique_ptr<TensorFile> open_newest_model(const std::string& path) {
  return with_files_of(
      path, [&](const std::vector<std::string>& files) -> std::unique_ptr<TensorFile> {
        if (files.empty()) return std::make_unique<SafetensorsReader>(open_model(path));
        return std::make_unique<PatchedModel>(fs::path(files.back()).parent_path(), files);
      });
}

TensorMetadata metadata_of_model(const std::string& path) {
  return with_files_of(path, [&](const std::vector<std::string>& files) {
    return open_model(files.empty() ? path : files.front()).metadata();
  });
}

std::string model_file_at(const std::string& path) {
  if (!is_folder(path)) return path;
  const OutputFolder folder(path);
  if (folder.holds_model()) return folder.model();
  const bool is_delta = is_present(folder / kDeltaFileName);
  if (!is_delta && list_versions(path).empty()) return folder.model();
  throw InputError("{} holds {}; `lockstep merge` adds up a base and its deltas to a model", path,
                   is_delta ? "only a delta" : "published versions");
}

}  // namespace lockstep
