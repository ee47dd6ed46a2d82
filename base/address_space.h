#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep {

// Host addresses that take no memory until they are opened, from the front. Nor do they count
// against `ulimit -v` until then.
class AddressSpace {
 public:
  // A huge page. Table lookups are random, and would otherwise miss the TLB on every row.
  static constexpr int64_t kUnit = int64_t{2} << 20;

  explicit AddressSpace(int64_t most_bytes);
  ~AddressSpace();
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;

  std::byte* data() const { return data_; }
  int64_t open_bytes() const { return open_; }
  // Throws RecurringError if the host lacks the memory.
  void open(int64_t bytes);

 private:
  int64_t size_;
  // Of all `size_` bytes. Null under a limit on addresses.
  void* reservation_ = nullptr;
  std::byte* data_ = nullptr;
  int64_t open_ = 0;
};

// For large memory that has not been touched yet. Small pages would cost more than filling it.
void prefer_huge_pages(void* data, int64_t bytes);

// The least of the host's memory, the control group's, and this process's limit on addresses.
int64_t most_host_bytes();
// What this process could still take, within its own limits and its control group's, if `sharers`
// processes divide the host's memory equally.
int64_t free_host_bytes(int64_t sharers = 1);

// Under a limit on addresses, makes threads' stacks and malloc's arenas take few of them. Call it
// before any thread starts.
void spare_addresses();

}  // namespace lockstep
