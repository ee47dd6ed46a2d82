#include "store/checkpoints/recorded_files.h"

#include <filesystem>

#include "base/error.h"
#include "base/output_folder.h"
#include "proto/checkpoint.pb.h"
#include "proto/cursor.pb.h"
#include "store/checkpoints/checkpoint_folder.h"
#include "store/checkpoints/manifest.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::optional<RecordedFiles> from_record(const OutputFolder& folder) {
  const std::string text = read_small_file(folder.fingerprints()).value_or("");
  const size_t split = text.find(kEvalHeading);
  const size_t end = text.find(kScriptsHeading, split);
  if (!text.starts_with(kTrainHeading) || end == std::string::npos) return std::nullopt;
  const auto list = [&](size_t from, size_t to) {
    return parse_file_list(text.substr(from, to - from));
  };
  const std::optional<FileList> train = list(kTrainHeading.size(), split);
  if (!train) return std::nullopt;
  return RecordedFiles{.train = *train,
                       .eval = list(split + kEvalHeading.size(), end),
                       .scripts = text.substr(end + kScriptsHeading.size())};
}

// The trainers check a manifest, and report one that cannot be used.
std::optional<RecordedFiles> from_manifest(const fs::path& path) try {
  const std::optional<CheckpointManifest> manifest = read_manifest(path);
  FeedCursor cursor;
  if (!manifest || manifest->position().cursors().empty() ||
      !cursor.ParseFromString(manifest->position().cursors(0))) {
    return std::nullopt;
  }
  RecordedFiles recorded = {.sizes_only = !cursor.has_files()};
  recorded.train = parse_file_list(cursor.files()).value_or(FileList());
  for (const int64_t size : cursor.file_bytes()) recorded.train.push_back({.bytes = size});
  return recorded;
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

std::optional<RecordedFiles> recorded_files(const OutputFolder& folder, bool finished) {
  if (auto recorded = finished ? from_record(folder) : std::nullopt) return recorded;
  for (const std::string& name : checkpoint_names(folder)) {
    if (auto recorded = from_manifest(fs::path(folder.checkpoints()) / name / kManifestName))
      return recorded;
  }
  return std::nullopt;
}

}  // namespace lockstep
