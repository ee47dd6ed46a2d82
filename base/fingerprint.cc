#include "base/fingerprint.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <sstream>

namespace lockstep {
namespace {

constexpr int64_t kMinBlocks = 16;
constexpr int64_t kMaxBlockBytes = int64_t{1} << 20;

int64_t block_bytes_for(int64_t max_read) {
  return std::clamp<int64_t>(max_read / kMinBlocks, 1, kMaxBlockBytes);
}

Fingerprint hash_start(const ReadableFile& file, int64_t bytes, int64_t max_read) {
  Fingerprint print = {.bytes = bytes};
  const int64_t block_bytes = block_bytes_for(max_read);
  const bool whole = print.bytes <= max_read;
  const int64_t blocks = whole ? (print.bytes + block_bytes - 1) / block_bytes
                               : std::max(max_read / block_bytes, kMinBlocks);
  const int64_t last_start = std::max<int64_t>(print.bytes - block_bytes, 0);
  std::vector<std::string> batch;
  for (int64_t first = 0; first < blocks; first += kMinBlocks) {
    batch.resize(std::min(kMinBlocks, blocks - first));
    overlap_requests(file.path(), std::ssize(batch), [&](int64_t place) {
      const int64_t i = first + place;
      const int64_t spread = i + 1 == blocks ? last_start : last_start / (blocks - 1) * i;
      const int64_t offset = whole ? i * block_bytes : spread;
      batch[place] = file.read(offset, std::min(block_bytes, print.bytes - offset));
    });
    for (const std::string& block : batch)
      print.hash = XXH3_64bits_withSeed(block.data(), block.size(), print.hash);
  }
  return print;
}

// Stored lists depend on these two.
constexpr int64_t kBytesOfAllFiles = int64_t{256} << 20;
constexpr int64_t kMinBytesOfEach = int64_t{16} << 10;

}  // namespace

Fingerprint fingerprint_of(const std::string& path, int64_t max_read) {
  return fingerprint_of_start(path, INT64_MAX, max_read);
}

Fingerprint fingerprint_of(const ReadableFile& file, int64_t bytes, int64_t max_read) {
  return hash_start(file, bytes, max_read);
}

Fingerprint fingerprint_of_contents(std::string_view contents, int64_t max_read) {
  Fingerprint print = {.bytes = std::ssize(contents)};
  const int64_t block_bytes = block_bytes_for(max_read);
  for (int64_t offset = 0; offset < print.bytes; offset += block_bytes) {
    const std::string_view block = contents.substr(offset, block_bytes);
    print.hash = XXH3_64bits_withSeed(block.data(), block.size(), print.hash);
  }
  return print;
}

Fingerprint fingerprint_of_start(const std::string& path, int64_t bytes, int64_t max_read) {
  const ReadableFile file(path);
  return hash_start(file, std::min(file.bytes(), bytes), max_read);
}

int64_t max_read_for(std::span<const std::string> paths) {
  // A missing file counts as empty. Opening it reports the fault.
  std::vector<int64_t> sizes(paths.size());
  overlap_requests(paths.empty() ? "" : paths.front(), std::ssize(paths),
                   [&](int64_t i) { sizes[i] = status_of(paths[i]).bytes; });
  return max_read_for(std::move(sizes));
}

int64_t max_read_for(std::vector<int64_t> sizes) {
  std::ranges::sort(sizes);
  int64_t left = kBytesOfAllFiles;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    const int64_t share = left / (std::ssize(sizes) - i);
    if (sizes[i] > share) return std::max(share, kMinBytesOfEach);
    left -= sizes[i];
  }
  return kBytesOfAllFiles;
}

FileList fingerprints_of(std::span<const std::string> paths) {
  const int64_t max_read = max_read_for(paths);
  FileList files;
  for (const std::string& path : paths) files.push_back(fingerprint_of(path, max_read));
  return files;
}

std::optional<size_t> first_difference(const FileList& first, const FileList& second) {
  auto at = std::ranges::mismatch(first, second, {}, &Fingerprint::bytes, &Fingerprint::bytes).in1;
  if (at == first.end()) at = std::ranges::mismatch(first, second).in1;
  if (at == first.end()) return std::nullopt;
  return at - first.begin();
}

std::string file_list_text(const FileList& files) {
  std::string text;
  for (const Fingerprint& file : files) text += fmt::format("{} {:016x}\n", file.bytes, file.hash);
  return text;
}

std::optional<FileList> parse_file_list(std::string_view text) {
  std::istringstream words{std::string(text)};
  FileList files;
  for (Fingerprint file; words >> std::dec >> file.bytes >> std::hex >> file.hash;) {
    files.push_back(file);
  }
  if (file_list_text(files) != text) return std::nullopt;
  return files;
}

}  // namespace lockstep
