#include "runtime/saving/snapshot.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/address_space.h"
#include "base/log.h"

namespace lockstep {
namespace {

// One write changes it, and a kill cannot cut that short.
struct Header {
  int64_t index_offset = 0;
  // 0 unless the snapshot is whole.
  int64_t index_bytes = 0;
};

constexpr int64_t kHeaderBytes = 4096;
// Copies from a GPU are fastest to aligned addresses.
constexpr int64_t kAlignment = 256;
constexpr int64_t kHugePageBytes = 2 << 20;
// MADV_COLLAPSE of Linux 6.1, which glibc's headers have only since 2.37.
constexpr int kCollapse = 25;

bool index_is_set(int descriptor) {
  Header header;
  return pread(descriptor, &header, sizeof header, 0) > 0 && header.index_bytes > 0;
}

int64_t end_of(const SnapshotIndex& index) {
  return index.arrays().empty()
             ? kHeaderBytes
             : index.arrays().rbegin()->offset() + index.arrays().rbegin()->bytes();
}

// The rest is for tables in host memory, which may grow, and for the rows that are being read.
int64_t most_bytes(int64_t held, int64_t sharers) {
  rlimit file_size{};
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0) return 0;
  return std::min({most_host_bytes() / 3 / sharers, held + free_host_bytes(sharers) / 4 * 3,
                   static_cast<int64_t>(std::min<rlim_t>(file_size.rlim_cur, INT64_MAX)) / 2});
}

}  // namespace

Snapshot::Snapshot(State& state, int descriptor, int64_t sharers)
    : state_(state), descriptor_(descriptor), sharers_(sharers), lacks_memory_(descriptor < 0) {}

std::optional<SnapshotIndex> Snapshot::index() const {
  Header header;
  if (pread(descriptor_, &header, sizeof header, 0) != sizeof header || header.index_bytes == 0)
    return std::nullopt;
  std::string bytes(header.index_bytes, '\0');
  SnapshotIndex index;
  if (pread(descriptor_, bytes.data(), bytes.size(), header.index_offset) != header.index_bytes ||
      !index.ParseFromString(bytes)) {
    return std::nullopt;
  }
  return index;
}

std::optional<StateImage> Snapshot::restore(const SnapshotIndex& index,
                                            const std::function<void()>& tick) {
  memory_ = map(end_of(index));
  if (!memory_) return std::nullopt;
  *arrays_.mutable_arrays() = index.arrays();
  StateImage image = image_of_arrays();
  return restore_image(state_, image, tick) ? std::optional(std::move(image)) : std::nullopt;
}

// Huge pages need an aligned address.
Buffer Snapshot::map(int64_t bytes) const {
  const int64_t reserved = bytes + kHugePageBytes;
  void* start = mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  const int64_t gap = -reinterpret_cast<intptr_t>(start) & (kHugePageBytes - 1);
  Buffer memory(static_cast<std::byte*>(start) + gap,
                [start, reserved](std::byte*) { munmap(start, reserved); });
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  if (mmap(memory.get(), bytes, kAccess, MAP_SHARED | MAP_FIXED, descriptor_, 0) == MAP_FAILED)
    return nullptr;
  return memory;
}

// Its pages are made and touched here, so that training does not wait for that. With small ones,
// a large snapshot adds seconds to the death of a trainer, and to the start of the next.
Buffer Snapshot::allocate(int64_t bytes) const {
  Buffer memory = map(bytes);
  if (!memory) return nullptr;
  // The kernel completes a huge page only where there is a small one. It may also decline.
  for (int64_t end = kHugePageBytes; end <= bytes; end += kHugePageBytes) {
    if (fallocate(descriptor_, 0, end - 1, 1) != 0) return nullptr;
    madvise(memory.get() + end - kHugePageBytes, kHugePageBytes, kCollapse);
  }
  if (fallocate(descriptor_, 0, 0, bytes) != 0) return nullptr;
  madvise(memory.get(), bytes, MADV_POPULATE_WRITE);
  return state_.group().device().pin(std::move(memory), bytes);
}

bool Snapshot::prepare() {
  if (allocating_.valid()) {
    if (allocating_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    memory_ = allocating_.get();
  }
  const int64_t needed = kHeaderBytes + image_capacity(state_, kAlignment);
  if (lacks_memory_ || (memory_ && needed <= capacity_)) return true;
  const bool has_failed = !memory_ && capacity_ > 0;
  const int64_t most = most_bytes(held_bytes(), sharers_);
  memory_ = nullptr;
  if (has_failed || needed > most) {
    lacks_memory_ = true;
    release();
    write_log(
        state_.group().leads() ? LogLevel::kWarning : LogLevel::kInfo,
        fmt::format("there is too little host memory for a snapshot of {} MiB, so training pauses "
                    "while a checkpoint is written, and a restart goes back to the last checkpoint",
                    needed >> 20));
    return true;
  }
  // A state that has grown will grow again.
  capacity_ = capacity_ == 0 ? needed : std::min(needed + needed / 4, most);
  allocating_ = std::async(std::launch::async, &Snapshot::allocate, this, capacity_);
  return false;
}

void Snapshot::wait_until_prepared() {
  while (!prepare()) allocating_.wait();
}

StateImage Snapshot::image_of_arrays() const {
  StateImage image;
  for (const SnapshotIndex::Array& array : arrays_.arrays()) {
    image.arrays[array.name()] = {std::span(memory_.get() + array.offset(), array.bytes())};
  }
  return image;
}

std::optional<StateImage> Snapshot::take(const StateImage& live,
                                         const std::function<void()>& tick) {
  SnapshotIndex placed;
  for (const auto& [name, array] : live.arrays) {
    const int64_t offset = round_up(end_of(placed), kAlignment);
    SnapshotIndex::Array& place = *placed.add_arrays();
    place.set_name(name);
    place.set_offset(offset);
    place.set_bytes(std::ssize(array.bytes));
  }
  if (!memory_ || end_of(placed) > capacity_) return std::nullopt;
  discard();
  arrays_ = std::move(placed);
  const StateImage image = image_of_arrays();
  for (const auto& [name, array] : live.arrays) {
    if (array.bytes.empty()) continue;
    std::byte* to = image.arrays.at(name).bytes.data();
    if (array.on_host) {
      std::memcpy(to, array.bytes.data(), array.bytes.size());
    } else {
      live.copy(to, array.bytes.data(), std::ssize(array.bytes));
    }
    tick();
  }
  return image;
}

void Snapshot::seal(SnapshotIndex index) {
  *index.mutable_arrays() = arrays_.arrays();
  const std::string bytes = index.SerializeAsString();
  const int64_t offset = end_of(arrays_);
  // If that fails, a restart goes back to the disk.
  if (pwrite(descriptor_, bytes.data(), bytes.size(), offset) == std::ssize(bytes))
    write_header(offset, std::ssize(bytes));
}

void Snapshot::discard() const {
  if (index_is_set(descriptor_)) write_header(0, 0);
}

void Snapshot::release() const { (void)!ftruncate(descriptor_, 0); }

int64_t Snapshot::held_bytes() const {
  struct stat held{};
  return fstat(descriptor_, &held) == 0 ? held.st_size : 0;
}

void Snapshot::write_header(int64_t index_offset, int64_t index_bytes) const {
  const Header header{index_offset, index_bytes};
  if (pwrite(descriptor_, &header, sizeof header, 0) != sizeof header) {
    throw RunError("cannot write to the snapshot in host memory: {}", last_system_error());
  }
}

}  // namespace lockstep
