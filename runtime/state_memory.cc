#include "runtime/state_memory.h"

#include <cstring>

#include "runtime/tables/row_copies.h"

namespace lockstep {

StateMemory::StateMemory(Device& device)
    : device_(device), stream_(device, "a copy of the model") {}

void StateMemory::allocate(const StateSpec& spec) {
  const int64_t bytes = spec.type.bytes();
  buffers_.push_back(spec.offloaded ? device_.allocate_pinned(bytes) : device_.allocate(bytes));
  if (spec.offloaded) {
    std::memset(buffers_.back().get(), 0, bytes);
  } else if (spec.shard || spec.initializer == Initializer{}) {
    stream_->fill(buffers_.back().get(), 0, bytes);
    stream_.finish();
  }
  add(spec, buffers_.back().get());
}

void StateMemory::add(const StateSpec& spec, std::byte* data) {
  entries_.emplace(spec.name, Entry{spec, data});
  for (const StateSpec& member : spec.members) {
    add(member, data);
    data += member.type.bytes();
  }
}

void StateMemory::copy(void* to, const void* from, int64_t bytes) {
  stream_->copy(to, from, bytes);
  stream_.finish();
}

void StateMemory::write_rows(std::byte* table, int64_t row_bytes, std::span<const uint32_t> rows,
                             const std::byte* values) {
  scatter_rows(table, row_bytes, rows, values,
               [&](void* to, const void* from, int64_t bytes) { stream_->copy(to, from, bytes); });
  stream_.finish();
}

}  // namespace lockstep
