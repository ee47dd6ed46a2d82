#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "comm/lone_stream.h"
#include "core/state_spec.h"
#include "devices/device.h"

namespace lockstep {

// The memory of a plan's states on one device, by name.
class StateMemory {
 public:
  struct Entry {
    StateSpec spec;
    std::byte* data = nullptr;
  };

  explicit StateMemory(Device& device);

  // A state without an initializer begins as zeros. So does the padding of a shard.
  void allocate(const StateSpec& spec);
  // For memory that has another owner. The state's members lie in it, one after the other.
  void add(const StateSpec& spec, std::byte* data);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  bool contains(const std::string& name) const { return entries_.contains(name); }
  std::byte* data(const std::string& name) const { return entries_.at(name).data; }
  // Blocks. No step may be in flight.
  void copy(void* to, const void* from, int64_t bytes);
  void write_rows(std::byte* table, int64_t row_bytes, std::span<const uint32_t> rows,
                  const std::byte* values);

 private:
  Device& device_;
  std::vector<Buffer> buffers_;
  std::map<std::string, Entry> entries_;
  LoneStream stream_;
};

}  // namespace lockstep
