#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep {

// Host addresses that take no memory until they are opened, from the front.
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
  void* mapping_;
  std::byte* data_;
  int64_t open_ = 0;
};

// What this process could still take, within its container's limit.
int64_t free_host_bytes();

}  // namespace lockstep
