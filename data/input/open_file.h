// Files that must keep their contents while a job reads them. Their times may change, and they may
// be copied over with the same bytes. Faults throw InputError with the file's name.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/fingerprint.h"
#include "base/text/byte_source.h"

namespace lockstep {

// What a file held when the job first saw it. Any number of threads may share one.
class KnownFile {
 public:
  // `max_read` is as for fingerprint_of().
  KnownFile(std::string path, int64_t max_read);
  // As another process saw it.
  KnownFile(std::string path, int64_t max_read, const PathStatus& stamp,
            const Fingerprint& fingerprint)
      : path_(std::move(path)),
        max_read_(max_read),
        first_stamp_(stamp),
        fingerprint_(fingerprint),
        checked_version_(stamp.version) {}

  const std::string& path() const { return path_; }
  const Fingerprint& fingerprint() const { return fingerprint_; }
  bool is_hashed_whole() const { return fingerprint_.bytes <= max_read_; }
  const PathStatus& first_stamp() const { return first_stamp_; }

 private:
  friend class OpenFile;

  std::string path_;
  int64_t max_read_;
  PathStatus first_stamp_;
  Fingerprint fingerprint_;
  // Of an object that was fetched whole for its fingerprint. A small one is read in tiny ranges,
  // which would each cost requests.
  std::optional<std::string> contents_;
  mutable std::atomic<Deadline> next_look_;
  // The last version that had the fingerprint. Once it is lost, no reader waits for it again.
  mutable std::atomic<uint64_t> checked_version_;
  mutable std::atomic<bool> lost_ = false;
  mutable std::mutex checking_;
};

class OpenFile {
 public:
  explicit OpenFile(std::string path);
  // Throws unless it has the known contents. `known` must outlive this.
  explicit OpenFile(const KnownFile& known);

  PathStatus stamp() const { return file_.status(); }
  // Call it after reading a known file. It waits for one that is being copied over.
  void require_unchanged() const;
  // -1 for an object.
  int descriptor() const { return file_.descriptor(); }
  // Moves when a filter that was given the descriptor reads, too.
  int64_t position() const;
  void seek(int64_t offset);
  // A known file never ends early.
  size_t read(char* to, size_t size);

 private:
  static ReadableFile open_known(const KnownFile& known);
  bool has_contents() const { return known_ != nullptr && known_->contents_; }
  bool regains_contents() const;
  size_t read_file(std::span<std::byte> to) const;
  size_t read_ahead(std::span<std::byte> to);

  const KnownFile* known_ = nullptr;
  ReadableFile file_;
  int64_t offset_ = 0;
  // Of an object: what has been fetched, and where it begins.
  std::string ahead_;
  int64_t ahead_offset_ = 0;
};

// Both arguments must outlive the result.
std::unique_ptr<ByteSource> bytes_of(OpenFile& file, ReadMonitor& monitor);

}  // namespace lockstep
