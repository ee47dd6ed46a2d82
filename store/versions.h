// OUT/published/: a folder for each version, which is a base or a delta from the version before.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "store/tensor_file.h"

namespace lockstep {

inline constexpr const char* kVersionFileName = "version.json";
inline constexpr const char* kDeltaFileName = "delta.safetensors";

// What version.json holds.
struct Version {
  int64_t number = 0;
  bool is_base = false;
  // The one that was trained last.
  std::string partition;
  int64_t step = 0;
  // XXH3-64 of the whole model's file.
  uint64_t checksum = 0;
  // Release 0.1.0 wrote none of these. A delta has the first two: of its own file, and of the model
  // that it applies to.
  std::optional<uint64_t> delta_checksum;
  std::optional<uint64_t> parent_checksum;
  std::optional<uint64_t> job_checksum;

  // Such as "000007-delta".
  std::string folder_name() const;
};

std::string json_text(const Version& version);
// Nothing if its version.json is missing or damaged. Throws InputError for a newer format.
std::optional<Version> read_version(const std::filesystem::path& folder);
// These throw InputError if a version's folder, or any in published/, has a newer format.
void require_known_version(const std::filesystem::path& folder);
void require_known_versions(const std::filesystem::path& published);

// Oldest first, with only what their folders' names say. A store is asked whether each is whole,
// except for those in `earlier`, a result of this function.
std::vector<Version> list_versions(const std::filesystem::path& published,
                                   std::span<const Version> earlier = {});
// The last of `versions` and those that it builds on, base first. Empty if one is lacking.
std::span<const Version> chain_of(std::span<const Version> versions);

// The base's model and then the deltas. Throws InputError if a version has a newer format.
std::vector<std::string> files_of(const std::filesystem::path& published,
                                  std::span<const Version> chain);

// A job that follows partitions writes OUT/model.safetensors only when it finishes. Until then that
// path stands for the newest published version, in these functions.
bool has_model(const std::string& path);
std::unique_ptr<TensorFile> open_newest_model(const std::string& path);
// It reads only a header, and throws what opening it would for that.
TensorMetadata metadata_of_model(const std::string& path);

// `path` is a model's file, or the folder that holds it. Throws InputError for a folder of deltas.
std::string model_file_at(const std::string& path);

}  // namespace lockstep
