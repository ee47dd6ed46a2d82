// A file's identity is its contents, whatever its path and its times.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/storage.h"

namespace lockstep {

struct Fingerprint {
  int64_t bytes = 0;
  uint64_t hash = 0;

  auto operator<=>(const Fingerprint&) const = default;
};

// Hashes all of a file of up to `max_read` bytes. Of a larger one it hashes that many, in blocks
// spread evenly from its start to its end. Fingerprints compare only if `max_read` is the same, and
// they are stored, so the method must not change. Throws InputError if the file cannot be read.
Fingerprint fingerprint_of(const std::string& path, int64_t max_read);
// `bytes` is its size now.
Fingerprint fingerprint_of(const ReadableFile& file, int64_t bytes, int64_t max_read);
// Of a file that is hashed whole.
Fingerprint fingerprint_of_contents(std::string_view contents, int64_t max_read);
// What the file's fingerprint was when it had only its first `bytes` bytes.
Fingerprint fingerprint_of_start(const std::string& path, int64_t bytes, int64_t max_read);

// The fingerprints of a job's files, in the job's order. Ranks compare them, and checkpoints and
// finished runs keep them.
using FileList = std::vector<Fingerprint>;

// How much is hashed of each of these files. Small files are hashed whole, and the large ones share
// what is left of 256 MiB. It depends on their sizes alone.
int64_t max_read_for(std::span<const std::string> paths);
int64_t max_read_for(std::vector<int64_t> sizes);

FileList fingerprints_of(std::span<const std::string> paths);

// Of two lists of equal length. A file whose size differs is named first, since that changes how
// much is hashed of the others.
std::optional<size_t> first_difference(const FileList& first, const FileList& second);

// One line a file.
std::string file_list_text(const FileList& files);
std::optional<FileList> parse_file_list(std::string_view text);

// A finished run keeps the lists of its training files, held-out files and filter scripts in its
// output folder.
inline constexpr std::string_view kTrainHeading = "train\n";
inline constexpr std::string_view kEvalHeading = "eval\n";
inline constexpr std::string_view kScriptsHeading = "scripts\n";

}  // namespace lockstep
