#include "worker/feed/input/byte_source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "core/error.h"

namespace lockstep {
namespace {

class FileBytes final : public ByteSource {
 public:
  FileBytes(OpenFile& file, ReadMonitor& monitor) : file_(file), monitor_(monitor) {}

  size_t read(char* to, size_t size) override {
    const size_t count = file_.read(to, size);
    monitor_.note(count);
    return count;
  }

 private:
  OpenFile& file_;
  ReadMonitor& monitor_;
};

}  // namespace

bool ByteSource::append_to(std::string& text, size_t size) {
  size_t end = text.size();
  text.resize(end + size);
  while (end < text.size()) {
    const size_t count = read(&text[end], text.size() - end);
    if (count == 0) {
      text.resize(end);
      return false;
    }
    end += count;
  }
  return true;
}

// O_NONBLOCK does nothing to a regular file, and keeps a named pipe from blocking the open.
OpenFile::OpenFile(std::string path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!file_) throw InputError("cannot read {}: {}", path_, last_system_error());
}

FileStamp OpenFile::stamp() const {
  struct stat status{};
  if (fstat(file_.get(), &status) != 0) {
    throw InputError("cannot read {}: {}", path_, last_system_error());
  }
  if (!S_ISREG(status.st_mode)) {
    throw InputError("{} is not a regular file. Save its rows to one, and name that.", path_);
  }
  return {status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

void OpenFile::require_stamp(const FileStamp& expected) const {
  if (stamp() == expected) return;
  throw InputError("{} changed while the job was reading it. Use a copy that nothing writes to.",
                   path_);
}

int64_t OpenFile::position() const { return lseek(file_.get(), 0, SEEK_CUR); }

void OpenFile::seek(int64_t offset) {
  if (lseek(file_.get(), offset, SEEK_SET) < 0) {
    throw InputError("cannot read {}: {}", path_, last_system_error());
  }
}

size_t OpenFile::read(char* to, size_t size) {
  while (true) {
    const ssize_t count = ::read(file_.get(), to, size);
    if (count >= 0) return count;
    if (errno != EINTR) throw RunError("cannot read {}: {}", path_, last_system_error());
  }
}

std::unique_ptr<ByteSource> bytes_of(OpenFile& file, ReadMonitor& monitor) {
  return std::make_unique<FileBytes>(file, monitor);
}

}  // namespace lockstep
