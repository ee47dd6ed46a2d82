#include "store/safetensors.h"

#include <algorithm>
#include <bit>
#include <future>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "store/safetensors_header.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr int64_t kLengthBytes = 8;

// Widest first, so that every tensor is aligned without padding, which the format forbids.
std::vector<const TensorSource*> in_file_order(std::span<const TensorSource> tensors) {
  std::vector<const TensorSource*> order;
  for (const TensorSource& tensor : tensors) order.push_back(&tensor);
  std::ranges::sort(order, {}, [](const TensorSource* tensor) {
    return std::pair(-size_of(tensor->type.dtype), std::string_view(tensor->name));
  });
  return order;
}

std::string head_of(const std::string& path, std::span<const TensorSource* const> order,
                    const TensorMetadata& metadata) {
  std::string head = encode_header(path, order, metadata);
  const int64_t length = std::ssize(head);
  return head.insert(0, reinterpret_cast<const char*>(&length), kLengthBytes);
}

// While `take` has one chunk, on another thread, the next is filled.
void for_each_chunk(const TensorSource& tensor, Checksum* checksum,
                    const std::function<void(std::string_view)>& take) {
  const int64_t bytes = tensor.type.bytes();
  std::string filling;
  std::string filled;
  std::future<void> taking;
  for (int64_t offset = 0; offset < bytes; offset += kTensorChunkBytes) {
    filling.resize(std::min(kTensorChunkBytes, bytes - offset));
    tensor.fill(offset, std::as_writable_bytes(std::span(filling)));
    if (checksum != nullptr) checksum->add(filling);
    if (taking.valid()) taking.get();
    if (offset + kTensorChunkBytes >= bytes) return take(filling);
    filled.swap(filling);
    taking = std::async(std::launch::async, take, std::string_view(filled));
  }
}

}  // namespace

void write_tensor_bytes(const TensorSource& tensor, const Descriptor& file, const std::string& path,
                        Checksum* checksum) {
  for_each_chunk(tensor, checksum, [&](std::string_view chunk) {
    write_all(file, chunk, path);
    if (std::ssize(chunk) >= kTensorChunkBytes / 16) write_back(file, path);
  });
}

uint64_t safetensors_checksum(std::span<const TensorSource> tensors,
                              const TensorMetadata& metadata) {
  const std::vector<const TensorSource*> order = in_file_order(tensors);
  Checksum checksum;
  checksum.add(head_of("the model", order, metadata));
  for (const TensorSource* tensor : order)
    for_each_chunk(*tensor, &checksum, [](std::string_view) {});
  return checksum.value();
}

uint64_t write_safetensors(const std::string& path, std::span<const TensorSource> tensors,
                           const TensorMetadata& metadata) {
  const std::vector<const TensorSource*> order = in_file_order(tensors);
  const std::string head = head_of(path, order, metadata);
  Checksum checksum;
  checksum.add(head);
  replace_file(path, [&](const Descriptor& file) {
    write_all(file, head, path);
    for (const TensorSource* tensor : order) write_tensor_bytes(*tensor, file, path, &checksum);
  });
  return checksum.value();
}

SafetensorsReader::SafetensorsReader(std::string file, const MetadataCheck& check)
    : TensorFile(std::move(file)), file_(path()) {
  const std::string header = read_header(file_.bytes());
  set_metadata(decode_metadata(path(), header));
  if (check) check(metadata());
  set_tensors(decode_tensors(path(), header, kLengthBytes + std::ssize(header), file_.bytes()));
}

std::string SafetensorsReader::read_header(int64_t file_bytes) const {
  int64_t length = 0;
  read_file(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length < 0 || length > file_bytes - kLengthBytes) {
    throw_malformed(path(), "its header has an impossible length");
  }
  if (length > kMaxHeaderBytes) {
    throw_malformed(path(), fmt::format("its header is over {} bytes", kMaxHeaderBytes));
  }
  std::string header(length, '\0');
  read_file(kLengthBytes, std::as_writable_bytes(std::span(header)));
  return header;
}

void SafetensorsReader::read(const StoredTensor& tensor, int64_t offset,
                             std::span<std::byte> chunk) const {
  expect(offset >= 0 && std::ssize(chunk) <= tensor.type.bytes() - offset,
         "a chunk lies within its tensor");
  read_file(tensor.file_offset + offset, chunk);
}

void SafetensorsReader::read_file(int64_t offset, std::span<std::byte> into) const {
  if (file_.read_at(offset, into) < std::ssize(into)) throw_malformed(path(), "it is cut short");
  // An open file outlives its replacement, but an object does not.
  if (is_object_path(path()) && file_.status().version != file_.first_status().version)
    throw InputError("{} changed while it was read; try again", path());
}

}  // namespace lockstep
