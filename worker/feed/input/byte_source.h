#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>

#include "core/file.h"

namespace lockstep {

// Unwinds a reader whose feed is closing.
struct ReadCancelled : std::exception {};

// Shared by all the readers of one feed.
struct ReadMonitor {
  std::atomic<bool> closing = false;
  // Tells slow input from stalled input.
  std::atomic<int64_t> bytes_read = 0;

  void note(size_t bytes) {
    if (closing.load(std::memory_order_relaxed)) throw ReadCancelled();
    bytes_read.fetch_add(static_cast<int64_t>(bytes), std::memory_order_relaxed);
  }
};

class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // Gives 0 at a true end, and from then on. Input that is cut short, or fails, throws.
  virtual size_t read(char* to, size_t size) = 0;

  // Appends `size` bytes. False if the input ended before that.
  bool append_to(std::string& text, size_t size);
};

// Changes when a file is rewritten.
struct FileStamp {
  int64_t bytes = 0;
  int64_t modified_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

// A file that must not change while it is read. Faults throw InputError with its name.
class OpenFile {
 public:
  explicit OpenFile(std::string path);

  FileStamp stamp() const;
  void require_stamp(const FileStamp& expected) const;
  int descriptor() const { return file_.get(); }
  // Moves when a filter that was given the descriptor reads, too.
  int64_t position() const;
  void seek(int64_t offset);
  size_t read(char* to, size_t size);

 private:
  std::string path_;
  Descriptor file_;
};

// Both arguments must outlive the result.
std::unique_ptr<ByteSource> bytes_of(OpenFile& file, ReadMonitor& monitor);

}  // namespace lockstep
