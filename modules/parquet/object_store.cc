#include "modules/parquet/object_store.h"

#include <arrow/buffer.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/file.h>
#include <arrow/util/io_util.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "modules/parquet/arrow_files.h"

namespace lockstep {
namespace {

using arrow::fs::FileInfo;
using arrow::fs::FileType;

constexpr double kConnectSeconds = 5;
// Without a byte moving.
constexpr double kRequestSeconds = 20;
// Arrow sends parts side by side, and holds any number of them.
constexpr int64_t kMostUnsentBytes = int64_t{128} << 20;

// The SDK's CoreErrors::UNKNOWN.
constexpr int kUnknownError = 100;
constexpr size_t kNamesInPage = 1000;
constexpr int kReadAttempts = 9;
// No UTF-8 text has this byte, or the next few.
constexpr int kFirstMark = 0xF6;

int64_t pause_ms(int64_t retries) { return int64_t{25} << std::min<int64_t>(retries, 7); }

// The SDK's own strategies stop retrying once many requests have failed, though the store may come
// back.
class Retries final : public arrow::fs::S3RetryStrategy {
 public:
  Retries() {
    if (const char* stated = secure_getenv("AWS_MAX_ATTEMPTS"))
      attempts_ = std::strtoll(stated, nullptr, 10);
  }

  bool ShouldRetry(const AWSErrorDetail& error, int64_t retries) override {
    // A request that is cut short gets a 400 without a reason.
    const bool may_pass =
        error.should_retry ||
        (error.error_type == kUnknownError &&
         (error.exception_name.empty() || error.exception_name == "IncompleteBody"));
    return may_pass && retries + 1 < attempts_;
  }
  int64_t CalculateDelayBeforeNextRetry(const AWSErrorDetail& /*error*/, int64_t retries) override {
    return pause_ms(retries);
  }

 private:
  // The pauses between them add up to 16 s.
  int64_t attempts_ = 12;
};

// Arrow takes neither the scheme nor a slash at the end.
std::string arrow_path(const std::string& path) {
  return path.substr(kObjectScheme.size(), path.find_last_not_of('/') + 1 - kObjectScheme.size());
}

// Each bucket may be in another region.
arrow::fs::S3FileSystem& file_system_of(const std::string& path) {
  // Never destroyed, since other threads may still read while the process exits.
  static auto& mutex = *new std::mutex;
  static auto& buckets = *new std::map<std::string, std::shared_ptr<arrow::fs::S3FileSystem>>;
  const std::string bucket = path.substr(0, path.find('/', kObjectScheme.size()));
  const std::scoped_lock lock(mutex);
  if (const auto known = buckets.find(bucket); known != buckets.end()) return *known->second;
  if (!arrow::fs::IsS3Initialized()) {
    arrow::fs::S3GlobalOptions options = arrow::fs::S3GlobalOptions::Defaults();
    // Its logs go to standard output, and the verbose ones have credentials.
    options.log_level = arrow::fs::S3LogLevel::Off;
    require(arrow::fs::InitializeS3(options));
  }
  arrow::fs::S3Options options = value_of(arrow::fs::S3Options::FromUri(bucket));
  options.connect_timeout = kConnectSeconds;
  options.request_timeout = kRequestSeconds;
  options.retry_strategy = std::make_shared<Retries>();
  options.allow_delayed_open = true;
  if (const char* authorities = secure_getenv("AWS_CA_BUNDLE"))
    options.tls_ca_file_path = authorities;
  return *buckets.emplace(bucket, value_of(arrow::fs::S3FileSystem::Make(options))).first->second;
}

// The SDK takes a response that is cut within its headers for a whole one without a body. So an
// answer that might be such a one is asked for again. TLS delivers the headers whole or not at all.
template <typename Ask, typename Doubt>
auto confirmed(const arrow::fs::S3FileSystem& files, const Ask& ask, const Doubt& may_be_cut) {
  const arrow::fs::S3Options options = files.options();
  const bool is_plain = options.scheme == "http" || options.endpoint_override.starts_with("http:");
  auto answer = ask();
  for (int more = is_plain ? 3 : 0; more > 0 && may_be_cut(answer); --more) answer = ask();
  return answer;
}

bool is_absent(const arrow::Status& status) {
  return arrow::internal::ErrnoFromStatus(status) == ENOENT;
}

int64_t nanoseconds_of(const std::string& iso_time) {
  std::tm time{};
  strptime(iso_time.c_str(), "%Y-%m-%dT%H:%M:%S", &time);
  return timegm(&time) * int64_t{1'000'000'000};
}

// False if the answer lacks something. Only an open file has its ETag.
bool look_at(arrow::fs::S3FileSystem& files, const std::string& name,
             std::optional<ObjectInfo>& object) {
  const auto opened = files.OpenInputFile(name);
  if (is_absent(opened.status())) {
    object.reset();
    return true;
  }
  const auto file = value_of(opened);
  const auto metadata = value_of(file->ReadMetadata());
  const ObjectInfo seen{.bytes = value_of(file->GetSize()),
                        .modified_ns = nanoseconds_of(metadata->Get("Last-Modified").ValueOr("")),
                        .tag = metadata->Get("ETag").ValueOr("")};
  ObjectInfo& known = object ? *object : object.emplace();
  if (seen.bytes > 0) known.bytes = seen.bytes;
  if (seen.modified_ns > 0) known.modified_ns = seen.modified_ns;
  if (!seen.tag.empty()) known.tag = seen.tag;
  return known.bytes > 0 && known.modified_ns > 0 && !known.tag.empty();
}

class ArrowUpload final : public ObjectUpload {
 public:
  explicit ArrowUpload(const std::string& path)
      : stream_(value_of(file_system_of(path).OpenOutputStream(arrow_path(path)))) {}
  // Arrow's destructor completes an open upload with what it has, and a failed abort leaves it
  // open. So such a stream is never destroyed.
  ~ArrowUpload() override {
    if (stream_->closed() || stream_->Abort().ok()) return;
    static auto& mutex = *new std::mutex;
    static auto& abandoned = *new std::vector<std::shared_ptr<arrow::io::OutputStream>>;
    const std::scoped_lock lock(mutex);
    abandoned.push_back(std::move(stream_));
  }

  void write(std::string_view bytes) override {
    require(stream_->Write(bytes.data(), std::ssize(bytes)));
    if ((unsent_ += std::ssize(bytes)) < kMostUnsentBytes) return;
    require(stream_->Flush());
    unsent_ = 0;
  }
  void finish() override { require(stream_->Close()); }

 private:
  std::shared_ptr<arrow::io::OutputStream> stream_;
  int64_t unsent_ = 0;
};

class ArrowStore final : public ObjectStore {
 public:
  std::optional<ObjectInfo> find(const std::string& path) override {
    arrow::fs::S3FileSystem& files = file_system_of(path);
    const std::string name = arrow_path(path);
    if (!path.ends_with('/') && name.find('/') != std::string::npos) {
      // A later answer may be cut too, so each only adds to what is known.
      std::optional<ObjectInfo> object;
      confirmed(files, [&] { return look_at(files, name, object); }, std::logical_not());
      if (object) return object;
    }
    const auto is_folder = [&] { return value_of(files.GetFileInfo(name)).IsDirectory(); };
    if (!confirmed(files, is_folder, std::logical_not())) return std::nullopt;
    return ObjectInfo{.is_folder = true};
  }

  std::vector<ObjectInfo> list(const std::string& folder) override {
    arrow::fs::S3FileSystem& files = file_system_of(folder);
    arrow::fs::FileSelector selector;
    selector.base_dir = arrow_path(folder);
    selector.allow_not_found = true;
    std::vector<FileInfo> longest;
    const auto ask = [&] {
      std::vector<FileInfo> found = value_of(files.GetFileInfo(selector));
      if (found.size() > longest.size()) longest = std::move(found);
      return longest.size();
    };
    // It ends with a page, of which the folder's own marker may take a place.
    confirmed(files, ask, [](size_t names) { return (names + 1) % kNamesInPage <= 1; });
    std::vector<ObjectInfo> entries;
    entries.reserve(longest.size());
    for (const FileInfo& info : longest)
      entries.push_back({.name = info.base_name(), .is_folder = info.IsDirectory()});
    return entries;
  }

  int64_t read(const std::string& path, int64_t bytes, int64_t offset,
               std::span<std::byte> into) override {
    FileInfo info(arrow_path(path), FileType::File);
    info.set_size(bytes);
    const auto file = value_of(file_system_of(path).OpenInputFile(info));
    into = into.first(std::min(std::ssize(into), bytes - offset));
    // Arrow reports a whole read even if the response had less. A mark at the end shows that, and
    // the object cannot hold two different ones.
    for (int attempt = 0; attempt < kReadAttempts; ++attempt) {
      const auto mark = static_cast<std::byte>(kFirstMark + attempt);
      into.back() = mark;
      const arrow::Status status = file->ReadAt(offset, std::ssize(into), into.data()).status();
      // The SDK writes an error's text there too, and does not retry if that does not fit.
      if (status.message().find("flush response stream") != std::string::npos) {
        std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms(attempt)));
        continue;
      }
      require(status);
      if (into.back() != mark) return std::ssize(into);
    }
    throw std::runtime_error("AWS Error: its responses are errors, or are cut short");
  }

  std::unique_ptr<ObjectUpload> create(const std::string& path) override {
    return std::make_unique<ArrowUpload>(path);
  }

  void remove(const std::string& path) override {
    arrow::fs::S3FileSystem& files = file_system_of(path);
    const std::string name = arrow_path(path);
    const std::optional<ObjectInfo> object = find(path);
    if (!object) return;
    const arrow::Status status = object->is_folder ? files.DeleteDir(name) : files.DeleteFile(name);
    if (!is_absent(status)) require(status);
  }

  void close() override { (void)arrow::fs::EnsureS3Finalized(); }
};

// For the Parquet reader, so that its reads are confirmed too.
class ObjectFile final : public arrow::io::RandomAccessFile {
 public:
  ObjectFile(std::string path, arrow::MemoryPool* pool) : path_(std::move(path)), pool_(pool) {
    bytes_ = arrow_object_store().find(path_).value_or(ObjectInfo()).bytes;
  }

  arrow::Result<int64_t> GetSize() override { return bytes_; }
  arrow::Status Seek(int64_t offset) override {
    offset_ = offset;
    return arrow::Status::OK();
  }
  arrow::Result<int64_t> Tell() const override { return offset_; }
  arrow::Result<int64_t> Read(int64_t bytes, void* to) override try {
    if (offset_ >= bytes_ || bytes == 0) return 0;
    const std::span into(static_cast<std::byte*>(to), bytes);
    const int64_t got = arrow_object_store().read(path_, bytes_, offset_, into);
    offset_ += got;
    return got;
  } catch (const std::runtime_error& error) {
    return arrow::Status::IOError(error.what());
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override {
    ARROW_ASSIGN_OR_RAISE(auto buffer, arrow::AllocateResizableBuffer(bytes, pool_));
    ARROW_ASSIGN_OR_RAISE(const int64_t got, Read(bytes, buffer->mutable_data()));
    ARROW_RETURN_NOT_OK(buffer->Resize(got));
    return std::shared_ptr<arrow::Buffer>(std::move(buffer));
  }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

 private:
  std::string path_;
  arrow::MemoryPool* pool_;
  int64_t bytes_ = 0;
  int64_t offset_ = 0;
};

}  // namespace

ObjectStore& arrow_object_store() {
  static ArrowStore store;
  return store;
}

std::shared_ptr<arrow::io::RandomAccessFile> open_input(const std::string& path,
                                                        arrow::MemoryPool* pool) {
  if (!path.starts_with(kObjectScheme)) return value_of(arrow::io::ReadableFile::Open(path, pool));
  return std::make_shared<ObjectFile>(path, pool);
}

}  // namespace lockstep
