#include "data/input/mixed_stream.h"

#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "base/unnamed_file.h"
#include "data/input/label_mix.h"

namespace lockstep {
namespace {

constexpr int64_t kChunksInspected = 8;

// Steps of the golden ratio cover a circle the most evenly.
int64_t even_stride(int64_t count) {
  int64_t stride = std::llround(static_cast<double>(count) / std::numbers::phi);
  while (stride == 0 || std::gcd(stride, count) > 1) ++stride;
  return stride;
}

}  // namespace

MixedStream::MixedStream(const InputFile& file, ReadSettings& settings)
    : file_(file), settings_(settings), stream_(file, settings) {}

std::optional<TextChunk> MixedStream::read(int64_t index) {
  if (!std::exchange(begun_, true) && settings_.mixing != Mixing::kNever) begin();
  given_ = index + 1;
  if (index >= std::ssize(held_)) return stride_ > 0 ? std::nullopt : stream_.read(index);
  HeldChunk& held = held_[stride_ > 0 ? index * stride_ % std::ssize(held_) : index];
  TextChunk chunk = std::move(held.chunk);
  if (!copy_) return chunk;
  chunk.text.resize(held.bytes);
  if (pread(copy_.get(), chunk.text.data(), held.bytes, held.offset) != std::ssize(chunk.text)) {
    throw RunError("cannot read back the copy of {}: {}", file_.text_name(), last_system_error());
  }
  settings_.monitor.note(held.bytes);
  return chunk;
}

int64_t MixedStream::file_position() const {
  if (stride_ == 0 || held_.empty()) return stream_.file_position();
  return file_.stamp().bytes / std::ssize(held_) * given_;
}

void MixedStream::begin() {
  while (std::ssize(held_) < kChunksInspected) {
    std::optional<TextChunk> chunk = stream_.read(std::ssize(held_));
    if (!chunk) break;
    held_.push_back({std::move(*chunk)});
  }
  if (std::ssize(held_) == kChunksInspected) {
    if (settings_.mixing == Mixing::kIfSorted && !is_sorted_by_label()) return;
    copy_to_disk();
  }
  stride_ = even_stride(std::ssize(held_));
}

bool MixedStream::is_sorted_by_label() const {
  if (!settings_.label_word) return false;
  LabelSample sample;
  for (const HeldChunk& held : held_) {
    const std::string& text = held.chunk.text;
    ParsedRows rows;
    held.chunk.parser->parse(
        text, {.max_bad_rows = INT64_MAX, .max_words = max_words_of(text.size())}, rows);
    sample.add(rows, *settings_.label_word);
  }
  return sample.is_in_order();
}

void MixedStream::copy_to_disk() {
  const char* folder = secure_getenv("TMPDIR");
  const std::string path = folder && *folder ? folder : "/tmp";
  const auto refuse = [&](std::string_view reason) {
    return RecurringError(
        "cannot copy {} to disk to shuffle it: {}. Set TMPDIR to a folder with room for its text, "
        "or data.shuffle_on_disk to false.",
        file_.text_name(), reason);
  };
  copy_ = unnamed_file_in(path);
  if (!copy_) throw refuse(path + ": " + last_system_error());
  for (int64_t index = 0, offset = 0;; ++index) {
    if (index == std::ssize(held_)) {
      std::optional<TextChunk> chunk = stream_.read(index);
      if (!chunk) return;
      held_.push_back({std::move(*chunk)});
    }
    HeldChunk& held = held_[index];
    std::string text;
    text.swap(held.chunk.text);
    held.offset = std::exchange(offset, offset + std::ssize(text));
    held.bytes = text.size();
    try {
      write_all(copy_, text, path);
    } catch (const Error& error) {
      throw refuse(error.what());
    }
  }
}

}  // namespace lockstep
