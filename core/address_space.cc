#include "core/address_space.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "core/error.h"
#include "core/tensor_type.h"

namespace lockstep {
namespace {

// The number after `name`, or -1.
int64_t read_field(const char* path, std::string_view name) {
  std::ifstream file(path);
  int64_t value = -1;
  for (std::string word; file >> word;) {
    if (word == name && file >> value) return value;
  }
  return -1;
}

int64_t host_bytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

}  // namespace

int64_t free_host_bytes() {
  const int64_t available = read_field("/proc/meminfo", "MemAvailable:");
  int64_t bytes = available < 0 ? host_bytes() : available * 1024;
  if (int64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    bytes = std::min(
        bytes, limit - std::max<int64_t>(read_field("/sys/fs/cgroup/memory.stat", "anon"), 0));
  }
  return bytes;
}

AddressSpace::AddressSpace(int64_t most_bytes)
    : size_(round_up(std::min(most_bytes, host_bytes()), kUnit)),
      mapping_(mmap(nullptr, size_ + kUnit, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                    -1, 0)),
      data_(static_cast<std::byte*>(mapping_) +
            (-reinterpret_cast<uintptr_t>(mapping_) & (kUnit - 1))) {
  if (mapping_ == MAP_FAILED) {
    throw RecurringError("cannot reserve {} bytes of addresses for a table; raise `ulimit -v`",
                         size_);
  }
}

AddressSpace::~AddressSpace() { munmap(mapping_, size_ + kUnit); }

void AddressSpace::open(int64_t bytes) {
  const int64_t more = round_up(bytes, kUnit) - open_;
  if (more <= 0) return;
  // Linux promises more memory than it has, and kills the process on first use.
  const int64_t free = free_host_bytes();
  if (more > std::min(free, size_ - open_) ||
      mprotect(data_ + open_, more, PROT_READ | PROT_WRITE) != 0) {
    throw RecurringError("out of host memory: {} bytes are needed and {} are free", more, free);
  }
  if (bytes > kUnit) madvise(data_ + open_, more, MADV_HUGEPAGE);
  open_ += more;
}

}  // namespace lockstep
