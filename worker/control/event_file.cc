#include "worker/control/event_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "core/error.h"
#include "proto/tensorboard.pb.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".lockstep";

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string little_endian(uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

std::string with_checksum(const std::string& bytes) {
  const uint32_t crc = crc32c(bytes);
  return bytes + little_endian(((crc >> 15) | (crc << 17)) + 0xa282ead8U, 4);
}

std::string record_of(tensorboard::Event event) {
  event.set_wall_time(wall_time());
  const std::string bytes = event.SerializeAsString();
  return with_checksum(little_endian(bytes.size(), 8)) + with_checksum(bytes);
}

// A rank that was cut off may still hold the newest file open, so a copy takes its place.
void take_over_newest(const fs::path& folder, const fs::path& staging) {
  fs::path newest;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == kExtension) newest = std::max(newest, entry.path());
  }
  if (newest.empty()) return;
  fs::copy_file(newest, staging / newest.filename(), fs::copy_options::overwrite_existing);
  fs::rename(staging / newest.filename(), newest);
}

}  // namespace

uint32_t crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82f63b78U : 0);
  }
  return ~crc;
}

// Readers take a folder's files in the order of their names.
EventFile::EventFile(const std::string& folder, const std::string& staging, int64_t resumed_step)
    : path_(fmt::format("{}/events.out.tfevents.{:.6f}{}", folder, wall_time(), kExtension)) {
  mkdir(folder.c_str(), 0777);
  take_over_newest(folder, staging);
  const fs::path fresh = staging / fs::path(path_).filename();
  file_ = open_for_writing(fresh, O_EXCL);
  tensorboard::Event version;
  version.set_file_version("brain.Event:2");
  tensorboard::Event start;
  start.set_step(resumed_step + 1);
  start.mutable_session_log()->set_status(tensorboard::Event::SessionLog::START);
  write_all(file_, record_of(version) + record_of(start), path_);
  fs::rename(fresh, path_);
}

void EventFile::add(int64_t step, const Scalars& scalars) {
  tensorboard::Event event;
  event.set_step(step);
  for (const auto& [tag, number] : scalars) {
    auto& value = *event.mutable_summary()->add_value();
    value.set_tag(tag);
    value.set_simple_value(static_cast<float>(number));
  }
  write_all(file_, record_of(event), path_);
}

}  // namespace lockstep
