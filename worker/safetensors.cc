#include "worker/safetensors.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "core/suggest.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr int64_t kLengthBytes = 8;
// The format's own limit.
constexpr int64_t kMaxHeaderBytes = 100'000'000;
constexpr const char* kMetadataKey = "__metadata__";

using DTypeName = std::pair<DType, std::string_view>;
constexpr std::array<DTypeName, 7> kDTypeNames{{{DType::kF32, "F32"},
                                                {DType::kF64, "F64"},
                                                {DType::kBF16, "BF16"},
                                                {DType::kF16, "F16"},
                                                {DType::kI64, "I64"},
                                                {DType::kU32, "U32"},
                                                {DType::kU8, "U8"}}};

// Widest first, so that every tensor is aligned without padding, which the format forbids.
std::vector<const TensorSource*> in_file_order(std::span<const TensorSource> tensors) {
  std::vector<const TensorSource*> order;
  for (const TensorSource& tensor : tensors) order.push_back(&tensor);
  std::ranges::sort(order, {}, [](const TensorSource* tensor) {
    return std::pair(-size_of(tensor->type.dtype), std::string_view(tensor->name));
  });
  return order;
}

std::string encode_header(const std::string& path, const std::vector<const TensorSource*>& tensors,
                          const TensorMetadata& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  int64_t offset = 0;
  for (const TensorSource* tensor : tensors) {
    const TensorType& type = tensor->type;
    if (tensor->name == kMetadataKey || header.contains(tensor->name)) {
      throw InputError("cannot write {}: the name {} is taken", path, quote(tensor->name));
    }
    Json& entry = header[tensor->name];
    entry["dtype"] = std::ranges::find(kDTypeNames, type.dtype, &DTypeName::first)->second;
    entry["shape"] = type.dims;
    entry["data_offsets"] = std::array{offset, offset + type.bytes()};
    offset += type.bytes();
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    throw InputError("cannot write {}: a tensor's name or the metadata is not UTF-8", path);
  }
  const int64_t length = round_up(std::ssize(text), kLengthBytes);
  if (length > kMaxHeaderBytes)
    throw InputError("cannot write {}: its header is over 100 MB", path);
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

[[noreturn]] void throw_malformed(const std::string& path, std::string_view why) {
  throw InputError("{} is damaged or is not a safetensors file: {}", path, why);
}

// One tensor's part of the header.
class Entry {
 public:
  Entry(const std::string& path, const std::string& name, const Json& json)
      : path_(path), name_(name), json_(json) {}

  StoredTensor decode(int64_t data_start, int64_t data_bytes) const {
    const DType type = dtype();
    const Dims dims = sizes("shape");
    const Dims offsets = sizes("data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("has no valid data_offsets");
    if (offsets[1] > data_bytes) fail("runs past the end of the file");
    int64_t bytes = size_of(type);
    for (const int64_t dim : dims) {
      if (__builtin_mul_overflow(bytes, dim, &bytes)) fail("has an impossibly large shape");
    }
    if (bytes != offsets[1] - offsets[0]) fail("has a shape that does not match its size");
    return {{type, dims}, data_start + offsets[0]};
  }

 private:
  [[noreturn]] void fail(std::string_view fault) const {
    throw_malformed(path_, fmt::format("tensor {} {}", quote(name_), fault));
  }

  DType dtype() const {
    const auto field = json_.find("dtype");
    if (field == json_.end() || !field->is_string()) fail("has no dtype");
    const std::string_view text = field->get_ref<const std::string&>();
    const auto* known = std::ranges::find(kDTypeNames, text, &DTypeName::second);
    if (known == kDTypeNames.end()) {
      throw InputError("{}: tensor {} has dtype {}; convert it to F32, F64, BF16, I64, U32 or U8",
                       path_, quote(name_), quote(text));
    }
    return known->first;
  }

  Dims sizes(const char* key) const {
    const auto field = json_.find(key);
    const auto is_size = [](const Json& item) {
      return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX;
    };
    if (field == json_.end() || !field->is_array() ||
        !std::all_of(field->begin(), field->end(), is_size)) {
      fail(fmt::format("has no valid {}", key));
    }
    return field->get<Dims>();
  }

  const std::string& path_;
  const std::string& name_;
  const Json& json_;
};

TensorMetadata decode_metadata(const std::string& path, const Json& json) {
  if (json.is_null()) return {};
  const auto is_text = [](const Json& value) { return value.is_string(); };
  if (!json.is_object() || !std::all_of(json.begin(), json.end(), is_text)) {
    throw_malformed(path, "its metadata is not a map of strings");
  }
  return json.get<TensorMetadata>();
}

bool tile_exactly(const std::map<std::string, StoredTensor>& tensors, int64_t begin, int64_t end) {
  std::vector<std::pair<int64_t, int64_t>> extents;
  extents.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    extents.emplace_back(tensor.file_offset, tensor.type.bytes());
  }
  std::ranges::sort(extents);
  for (const auto& [offset, bytes] : extents) {
    if (offset != begin) return false;
    begin += bytes;
  }
  return begin == end;
}

}  // namespace

void write_safetensors(const std::string& path, std::span<const TensorSource> tensors,
                       const TensorMetadata& metadata) {
  const std::vector<const TensorSource*> order = in_file_order(tensors);
  const std::string header = encode_header(path, order, metadata);
  replace_file(path, [&](const Descriptor& file) {
    write_all(file, header, path);
    std::string chunk;
    for (const TensorSource* tensor : order) {
      const int64_t bytes = tensor->type.bytes();
      for (int64_t offset = 0; offset < bytes; offset += kTensorChunkBytes) {
        chunk.resize(std::min(kTensorChunkBytes, bytes - offset));
        tensor->fill(offset, std::as_writable_bytes(std::span(chunk)));
        write_all(file, chunk, path);
      }
    }
  });
}

// O_NONBLOCK keeps a FIFO from hanging the open.
SafetensorsReader::SafetensorsReader(std::string path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!file_ || fstat(file_.get(), &status) != 0) {
    throw InputError("cannot read {}: {}", path_, last_system_error());
  }
  if (!S_ISREG(status.st_mode)) throw InputError("cannot read {}: it is not a plain file", path_);
  read_header(status.st_size);
}

void SafetensorsReader::read_header(int64_t file_bytes) {
  int64_t length = 0;
  read_file(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length < 0 || length > kMaxHeaderBytes || length > file_bytes - kLengthBytes) {
    throw_malformed(path_, "its header has an impossible length");
  }
  std::string text(length, '\0');
  read_file(kLengthBytes, std::as_writable_bytes(std::span(text)));
  const Json header = Json::parse(text, nullptr, false);
  if (!header.is_object()) throw_malformed(path_, "its header is not a JSON object");

  const int64_t data_start = kLengthBytes + length;
  for (const auto& [name, value] : header.get_ref<const Json::object_t&>()) {
    if (name == kMetadataKey) {
      metadata_ = decode_metadata(path_, value);
    } else {
      tensors_[name] = Entry(path_, name, value).decode(data_start, file_bytes - data_start);
    }
  }
  if (!tile_exactly(tensors_, data_start, file_bytes)) {
    throw_malformed(path_, "its tensors overlap or leave bytes over");
  }
}

const StoredTensor& SafetensorsReader::at(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw InputError("{} has no tensor {}", path_, quote(name));
  return found->second;
}

void SafetensorsReader::read(const StoredTensor& tensor, int64_t offset,
                             std::span<std::byte> chunk) const {
  expect(offset >= 0 && std::ssize(chunk) <= tensor.type.bytes() - offset,
         "a chunk lies within its tensor");
  read_file(tensor.file_offset + offset, chunk);
}

HostTensor SafetensorsReader::read(const std::string& name) const {
  const StoredTensor& stored = at(name);
  HostTensor tensor{stored.type};
  tensor.data.resize(stored.type.bytes());
  read(stored, 0, tensor.data);
  return tensor;
}

void SafetensorsReader::read_file(int64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t got = pread(file_.get(), into.data(), into.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw InputError("cannot read {}: {}", path_, last_system_error());
    if (got == 0) throw_malformed(path_, "it is cut short");
    into = into.subspan(got);
    offset += got;
  }
}

}  // namespace lockstep
