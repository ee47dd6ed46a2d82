#include "runtime/saving/state_image.h"

#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/address_space.h"
#include "base/cores.h"
#include "base/parallel.h"
#include "comm/lone_stream.h"
#include "runtime/state_files.h"

namespace lockstep {
namespace {

int64_t held_bytes(const StateView& view) {
  return view.shard_bytes > 0 ? view.shard_bytes : view.type.bytes();
}

// No tensor's name has a line break.
std::string table_array(const TableLayout& table, std::string_view part) {
  return fmt::format("{}\n{} shards\n{}", table.name(), table.shards(), part);
}

constexpr int64_t kChunkBytes = 8 << 20;

struct Chunk {
  std::span<const std::byte> from;
  std::byte* to;
  bool is_to_host;
};

// Pinning the source would take longer than this copy through pinned buffers. One thread could not
// keep the bus busy.
void copy_chunks(const std::vector<Chunk>& chunks, Device& device,
                 const std::function<void()>& tick) {
  constexpr int64_t kMostThreads = 16;
  int64_t bytes = 0;
  for (const Chunk& chunk : chunks) bytes += std::ssize(chunk.from);
  const int64_t threads = std::min({bytes / kChunkBytes + 1, int64_t{core_count()}, kMostThreads});
  std::atomic<size_t> next = 0;
  parallel_for(threads, threads, [&](int64_t) {
    const LoneStream stream(device, "a copy of the snapshot");
    Buffer pinned;
    for (size_t i = 0; (i = next++) < chunks.size(); tick()) {
      const auto& [from, to, is_to_host] = chunks[i];
      if (!is_to_host && !pinned) pinned = device.allocate_pinned(kChunkBytes);
      std::ranges::copy(from, is_to_host ? to : pinned.get());
      if (is_to_host) continue;
      stream->copy(to, pinned.get(), std::ssize(from));
      stream.finish();
    }
  });
}

}  // namespace

std::string counters_array(const TableLayout& table) { return table_array(table, "counters"); }
std::string entries_array(const TableLayout& table) { return table_array(table, "entries"); }
std::string rows_array(const TableLayout& table, int state) {
  return table_array(table, table.states[state].name);
}

std::span<const std::byte> StateImage::read(const std::string& array, int64_t offset, int64_t bytes,
                                            std::vector<std::byte>& spare) const {
  const Array& whole = arrays.at(array);
  expect(offset + bytes <= std::ssize(whole.bytes), "a read lies within its array");
  if (whole.on_host || bytes == 0) return whole.bytes.subspan(offset, bytes);
  if (std::cmp_greater(bytes, spare.capacity())) {
    spare.clear();
    spare.reserve(bytes);
    prefer_huge_pages(spare.data(), bytes);
  }
  spare.resize(bytes);
  copy(spare.data(), whole.bytes.data() + offset, bytes);
  return spare;
}

StateImage image_of(State& state) {
  const bool is_host = state.group().device().kind() == DeviceKind::kCpu;
  StateImage image{.copy = [&memory = state.memory(), turns = std::make_shared<std::mutex>()](
                               void* to, const void* from, int64_t bytes) {
    const std::lock_guard turn(*turns);
    memory.copy(to, from, bytes);
  }};
  for (const StateView& view : saved_views(state.views())) {
    if (!view.managed) image.arrays[view.name] = {std::span(view.data, held_bytes(view)), is_host};
  }
  for (const auto& [name, table] : state.tables().all()) {
    const TableLayout& layout = table->layout();
    const Table::Contents contents = table->contents();
    image.arrays[counters_array(layout)] = {contents.counters, is_host};
    image.arrays[entries_array(layout)] = {contents.entries, is_host};
    image.arrays[table_array(layout, "free rows")] = {contents.free_rows, is_host};
    for (int i = 0; i < std::ssize(contents.rows); ++i) {
      image.arrays[rows_array(layout, i)] = {contents.rows[i], is_host || table->shape().cached};
    }
  }
  return image;
}

int64_t image_capacity(State& state, int64_t alignment) {
  constexpr int64_t kArraysOfTable = 3 + kMaxTableStates;
  int64_t bytes = 0;
  for (const StateView& view : state.views())
    bytes += view.managed ? 0 : round_up(held_bytes(view), alignment);
  for (const auto& [name, table] : state.tables().all())
    bytes += table->capacity_bytes() + kArraysOfTable * alignment;
  return bytes;
}

bool restore_image(State& state, const StateImage& image, const std::function<void()>& tick) {
  for (const auto& [name, table] : state.tables().all()) {
    const auto saved = image.arrays.find(counters_array(table->layout()));
    if (saved == image.arrays.end()) return false;
    TableCounters counters{};
    std::memcpy(&counters, saved->second.bytes.data(), sizeof counters);
    table->make_room_for(counters);
  }
  std::vector<Chunk> chunks;
  const StateImage own = image_of(state);
  for (const auto& [name, array] : own.arrays) {
    const auto saved = image.arrays.find(name);
    if (saved == image.arrays.end() || saved->second.bytes.size() != array.bytes.size())
      return false;
    for (int64_t at = 0; at < std::ssize(array.bytes); at += kChunkBytes) {
      const int64_t bytes = std::min(kChunkBytes, std::ssize(array.bytes) - at);
      chunks.push_back({saved->second.bytes.subspan(at, bytes), &array.bytes[at], array.on_host});
    }
  }
  copy_chunks(chunks, state.group().device(), tick);
  for (const auto& [name, table] : state.tables().all()) table->take_contents();
  return true;
}

}  // namespace lockstep
