#include "base/address_space.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>

#include "base/arithmetic.h"
#include "base/control_groups.h"
#include "base/error.h"

namespace lockstep {
namespace {

constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

int64_t host_bytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

// In bytes, from `ulimit -v` or a scheduler.
std::optional<int64_t> address_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur > INT64_MAX) return std::nullopt;
  return static_cast<int64_t>(limit.rlim_cur);
}

// Addresses that are not reserved, but that nothing else will take. Linux puts each new mapping
// beside the earlier ones, so those of a process under a limit never come half way down to zero.
std::byte* distant_addresses(int64_t bytes) {
  static std::atomic<std::byte*> next = [] {
    void* mapped = mmap(nullptr, 1, PROT_NONE, kPrivate, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    munmap(mapped, 1);
    const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(mapped));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it points to no object yet
    return reinterpret_cast<std::byte*>(round_up(address / 2, AddressSpace::kUnit));
  }();
  return next -= bytes;
}

// False if the memory, or those very addresses, cannot be had.
bool map_at(std::byte* address, int64_t bytes) {
  void* mapped = mmap(address, bytes, PROT_READ | PROT_WRITE, kPrivate, -1, 0);
  if (mapped != address && mapped != MAP_FAILED) munmap(mapped, bytes);
  return mapped == address;
}

}  // namespace

void prefer_huge_pages(void* data, int64_t bytes) {
  auto left = static_cast<size_t>(bytes);
  if (std::align(AddressSpace::kUnit, AddressSpace::kUnit, data, left) != nullptr)
    madvise(data, left - left % AddressSpace::kUnit, MADV_HUGEPAGE);
}

int64_t most_host_bytes() {
  return std::min({host_bytes(), group_memory().limit, address_limit().value_or(INT64_MAX)});
}

int64_t free_host_bytes(int64_t sharers) {
  const int64_t available = read_statistic("/proc/meminfo", "MemAvailable:");
  int64_t bytes =
      std::min(available < 0 ? host_bytes() : available * 1024, group_memory().free) / sharers;
  if (const std::optional<int64_t> limit = address_limit()) {
    bytes = std::min(bytes, *limit - read_statistic("/proc/self/status", "VmSize:") * 1024);
  }
  return bytes;
}

void spare_addresses() {
  // By default each thread takes an arena of 64 MiB, and a stack as large as `ulimit -s`.
  constexpr int64_t kBytesForEachArena = int64_t{2} << 30;
  constexpr int64_t kMostArenas = 1024;
  // What glibc gives threads under `ulimit -s unlimited`.
  constexpr size_t kStackBytes = size_t{2} << 20;
  const std::optional<int64_t> limit = address_limit();
  if (!limit) return;
  mallopt(M_ARENA_MAX, static_cast<int>(std::min(1 + *limit / kBytesForEachArena, kMostArenas)));
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

AddressSpace::AddressSpace(int64_t most_bytes)
    : size_(round_up(std::min({most_bytes, host_bytes(), address_limit().value_or(INT64_MAX)}),
                     kUnit)) {
  if (address_limit()) {
    data_ = distant_addresses(size_);
    return;
  }
  reservation_ = mmap(nullptr, size_ + kUnit, PROT_NONE, kPrivate, -1, 0);
  if (reservation_ == MAP_FAILED) {
    throw RecurringError("cannot reserve {} bytes of addresses for a table", size_);
  }
  data_ = static_cast<std::byte*>(reservation_) +
          (-reinterpret_cast<uintptr_t>(reservation_) & (kUnit - 1));
}

AddressSpace::~AddressSpace() {
  if (reservation_ != nullptr) {
    munmap(reservation_, size_ + kUnit);
  } else if (open_ > 0) {
    munmap(data_, open_);
  }
}

void AddressSpace::open(int64_t bytes) {
  const int64_t more = round_up(bytes, kUnit) - open_;
  if (more <= 0) return;
  const auto take = [&] {
    return reservation_ != nullptr ? mprotect(data_ + open_, more, PROT_READ | PROT_WRITE) == 0
                                   : map_at(data_ + open_, more);
  };
  // Linux promises more memory than it has, and kills the process on first use.
  const int64_t free = free_host_bytes();
  if (more > std::min(free, size_ - open_) || !take()) {
    throw RecurringError("out of host memory: {} bytes are needed and {} are free{}", more, free,
                         reservation_ != nullptr ? "" : " under `ulimit -v`");
  }
  if (bytes > kUnit) madvise(data_ + open_, more, MADV_HUGEPAGE);
  open_ += more;
}

}  // namespace lockstep
