#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "devices/device.h"

namespace lockstep {

// A logical tensor: a whole state, or one of the tables that it stacks.
struct StateView {
  std::string name;
  TensorType type;
  StateRole role = StateRole::kParameter;
  std::byte* data = nullptr;
};

// Parameters, optimizer slots, metrics and counters on one device, by name.
class State {
 public:
  explicit State(Device& device);

  // Allocates those that are new, and gives them their initializers' values.
  void declare(const std::vector<StateSpec>& specs, const CompileOptions& options);
  std::byte* data(const std::string& name) const;
  // Sorted by name.
  std::vector<StateView> views() const;

  // These block, and no step may be in flight. `offset` is in bytes.
  void read(const StateView& view, int64_t offset, std::span<std::byte> to);
  void write(const StateView& view, int64_t offset, std::span<const std::byte> from);

 private:
  struct Entry {
    StateSpec spec;
    Buffer memory;
  };

  void finish();

  Device& device_;
  std::map<std::string, Entry> entries_;
  std::unique_ptr<Event> done_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace lockstep
