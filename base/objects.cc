#include "base/objects.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>

#include "base/error.h"
#include "base/log.h"
#include "base/module.h"
#include "base/parallel.h"
#include "base/scan.h"
#include "modules/parquet/parquet_module.h"

namespace lockstep {
namespace {

constexpr int64_t kRequestsAtOnce = 16;
constexpr auto kSlowAnswer = std::chrono::seconds(20);
constexpr size_t kLongestStoreMessage = 400;

std::string_view bucket_of(std::string_view path) {
  path.remove_prefix(kObjectScheme.size());
  return path.substr(0, path.find('/'));
}

std::atomic<bool> store_is_open = false;

ObjectStore& object_store() {
  static ObjectStore& store = []() -> ObjectStore& {
    const auto& module = *static_cast<const ParquetModule*>(
        load_module("parquet", "s3:// paths need it, so build it with scripts/setup_arrow.sh"));
    check_module_version("parquet", module.version);
    store_is_open = true;
    return module.objects();
  }();
  return store;
}

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// Arrow starts threads as it goes. Those of a thread that blocks all signals never take one that
// this process means to wait for.
template <typename Work>
auto ask_store(const std::string& path, const Work& work) {
  checked_object_path(path);
  auto answer = [&] {
    const SignalsBlocked blocked;
    return std::async(std::launch::async, work);
  }();
  if (answer.wait_for(kSlowAnswer) == std::future_status::timeout)
    log_warning("the store has not answered for {} in {} s; still trying", path,
                kSlowAnswer.count());
  try {
    return answer.get();
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error& error) {
    rethrow_store_fault(path, error.what());
    throw InputError("cannot use {}: {}", path, quote(error.what(), kLongestStoreMessage));
  }
}

class NamedUpload final : public ObjectUpload {
 public:
  explicit NamedUpload(std::string path)
      : path_(std::move(path)),
        upload_(ask_store(path_, [this] { return object_store().create(path_); })) {}

  void write(std::string_view bytes) override {
    ask_store(path_, [&] { upload_->write(bytes); });
  }
  void finish() override {
    ask_store(path_, [&] { upload_->finish(); });
  }

 private:
  std::string path_;
  std::unique_ptr<ObjectUpload> upload_;
};

}  // namespace

bool is_url(std::string_view path) {
  const size_t end = path.find("://");
  return end != std::string_view::npos && end > 0 && path.find('/') > end;
}

std::string checked_object_path(const std::string& path) {
  const std::string_view bucket = bucket_of(path);
  const auto is_of_name = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_';
  };
  const std::string query = lower_case(path.substr(std::min(path.find('?'), path.size())));
  const auto has = [&](std::string_view part) { return query.find(part) != std::string::npos; };
  if (!is_object_path(path) || bucket.empty() || !std::ranges::all_of(bucket, is_of_name) ||
      has("signature=") || has("token=") || has("key=") || has("x-amz-") ||
      (path + '/').find("/../") != std::string::npos) {
    throw InputError(
        "write an object's path as s3://BUCKET/KEY. Credentials go in AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, and a server's address in AWS_ENDPOINT_URL");
  }
  return path.substr(0, path.find_last_not_of('/') + 1);
}

void require_disk_path(const std::string& path) {
  if (!is_url(path)) return;
  throw InputError(
      "cannot write to {}: name a place on a disk. To keep a run's results in an object store too, "
      "set the job's `store`",
      checked_object_path(path));
}

bool is_bucket(std::string_view path) {
  return is_object_path(path) &&
         path.find_last_not_of('/') + 1 == kObjectScheme.size() + bucket_of(path).size();
}

// Arrow gives the kind of fault only in its text.
void rethrow_store_fault(const std::string& path, std::string_view message) {
  const auto says = [&](std::string_view part) { return message.find(part) != std::string::npos; };
  if (!says("AWS Error")) return;
  const std::string words = quote(message.substr(message.find("AWS Error")), kLongestStoreMessage);
  if (says("NO_SUCH_BUCKET")) throw InputError("cannot use {}: there is no such bucket", path);
  if (says("ACCESS_DENIED") || says("INVALID_ACCESS_KEY_ID") || says("SIGNATURE_DOES_NOT_MATCH") ||
      says("HTTP status 403") || says("HTTP status 301") || says("InvalidBucketName") ||
      says("ExpiredToken") || says("InvalidToken") || says("AuthorizationHeaderMalformed")) {
    throw InputError(
        "the store refuses {}: {}. Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and "
        "the bucket's policy",
        path, words);
  }
  throw RunError(
      "the store fails to answer for {}: {}. Check that it is up, AWS_ENDPOINT_URL, AWS_REGION, "
      "and that no token has expired",
      path, words);
}

std::optional<ObjectInfo> find_object(const std::string& path) {
  return ask_store(path, [&] { return object_store().find(path); });
}

std::vector<ObjectInfo> list_objects(const std::string& folder) {
  return ask_store(folder, [&] { return object_store().list(folder); });
}

int64_t read_object(const std::string& path, int64_t bytes, int64_t offset,
                    std::span<std::byte> into) {
  return ask_store(path, [&] { return object_store().read(path, bytes, offset, into); });
}

std::unique_ptr<ObjectUpload> create_object(const std::string& path) {
  return std::make_unique<NamedUpload>(path);
}

void put_object(const std::string& path, std::string_view contents) {
  NamedUpload upload(path);
  upload.write(contents);
  upload.finish();
}

void remove_object(const std::string& path) {
  ask_store(path, [&] { object_store().remove(path); });
}

void close_object_store() {
  if (store_is_open) object_store().close();
}

void overlap_requests(const std::string& path, int64_t count,
                      const std::function<void(int64_t)>& work) {
  parallel_for(count, is_object_path(path) ? kRequestsAtOnce : 1, work);
}

}  // namespace lockstep
