#include "store/checkpoints/manifest.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/checksum.h"
#include "base/error.h"
#include "base/storage.h"
#include "store/stored_format.h"

namespace lockstep {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int64_t kMaxFirstLineBytes = 64;

std::string first_line() {
  return fmt::format("{}{}\n", kCheckpointFormat.key, kCheckpointFormat.version);
}

// Its size, or 0 if there is no such plain file.
int64_t bytes_of(const std::string& path) {
  if (is_object_path(path)) return status_of(path).bytes;
  std::error_code error;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path, error));
  if (!error) return bytes;
  if (error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory)
    return 0;
  throw InputError("cannot read {}: {}", path, error.message());
}

// A file that cannot be read for now must not be taken for a damaged one.
std::string read_start(const std::string& path, int64_t bytes) {
  return bytes == 0 ? "" : ReadableFile(path).read(0, bytes);
}

// Signed numbers here are counts, or -1 for none. Bounded so, they can be added without overflow.
bool has_sound_counts(const Message& message) {
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  const auto is_sound = [&](const FieldDescriptor* field, int i) {
    const bool one = !field->is_repeated();
    const auto within = [](int64_t count, int bits) { return count >= -1 && count >> bits <= 0; };
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return within(one ? reflection.GetInt32(message, field)
                          : reflection.GetRepeatedInt32(message, field, i),
                      30);
      case FieldDescriptor::CPPTYPE_INT64:
        return within(one ? reflection.GetInt64(message, field)
                          : reflection.GetRepeatedInt64(message, field, i),
                      56);
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return has_sound_counts(one ? reflection.GetMessage(message, field)
                                    : reflection.GetRepeatedMessage(message, field, i));
      default: return true;
    }
  };
  return std::ranges::all_of(fields, [&](const FieldDescriptor* field) {
    const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      if (!is_sound(field, i)) return false;
    }
    return true;
  });
}

// A name with a slash could lead anywhere.
bool names_only_pieces(const CheckpointManifest& manifest) {
  if (manifest.has_piece_folder() && !is_object_path(manifest.piece_folder())) return false;
  return std::ranges::all_of(manifest.chains(), [](const Chain& chain) {
    return chain.whole_pieces() > 0 && chain.pieces_size() >= chain.whole_pieces() &&
           std::ranges::none_of(chain.pieces(), [](const Piece& piece) {
             return piece.name().find('/') != std::string::npos;
           });
  });
}

}  // namespace

void write_manifest(const std::string& path, const CheckpointManifest& manifest) {
  std::string bytes = first_line();
  if (bytes.size() + manifest.ByteSizeLong() + kSealBytes > kMaxManifestBytes) {
    throw RecurringError("{} would be over {} MiB; train on fewer, larger files", path,
                         kMaxManifestBytes >> 20);
  }
  manifest.AppendToString(&bytes);
  bytes = sealed(std::move(bytes));
  is_object_path(path) ? put_object(path, bytes) : replace_file(path, bytes);
}

void require_known_manifest_format(const std::string& path) {
  const std::string start = read_start(path, std::min(bytes_of(path), kMaxFirstLineBytes));
  const std::string_view key = kCheckpointFormat.key;
  if (!start.starts_with(key)) return;
  int stated = 0;
  std::from_chars(start.data() + key.size(), start.data() + start.size(), stated);
  if (stated > 0) require_known_format(path, kCheckpointFormat, std::to_string(stated));
}

std::optional<CheckpointManifest> read_manifest(const std::string& path) {
  require_known_manifest_format(path);
  const std::string_view key = kCheckpointFormat.key;
  const int64_t size = bytes_of(path);
  if (size < std::ssize(key) || size > kMaxManifestBytes ||
      read_start(path, std::ssize(key)) != key) {
    return std::nullopt;
  }
  const std::string bytes = read_start(path, size);
  const std::string_view text = unsealed(bytes).value_or("");
  const std::string_view body = text.substr(text.find('\n') + 1);
  CheckpointManifest manifest;
  if (text.empty() || !manifest.ParseFromArray(body.data(), static_cast<int>(body.size())) ||
      !has_sound_counts(manifest) || manifest.position().step() < 0 ||
      !names_only_pieces(manifest)) {
    return std::nullopt;
  }
  return manifest;
}

}  // namespace lockstep
