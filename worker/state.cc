#include "worker/state.h"

#include <algorithm>

#include "comm/host_collectives.h"
#include "core/error.h"
#include "worker/executor.h"

namespace lockstep {

State::State(Device& device)
    : device_(device),
      done_(device.create_event()),
      stream_(device.create_stream("state", StreamPriority::kNormal)) {}

void State::declare(const std::vector<StateSpec>& specs, const CompileOptions& options) {
  std::vector<StateSpec> computed;
  for (const StateSpec& spec : specs) {
    if (const auto known = entries_.find(spec.name); known != entries_.end()) {
      expect(known->second.spec.type == spec.type, "a state changed its type");
      continue;
    }
    Buffer memory = device_.allocate(spec.type.bytes());
    if (spec.initializer == Initializer{}) {
      stream_->fill(memory.get(), 0, spec.type.bytes());
    } else {
      computed.push_back(spec);
    }
    entries_.emplace(spec.name, Entry{spec, std::move(memory)});
  }
  finish();
  if (computed.empty()) return;
  Executor startup(compile_startup(computed, options), device_, nullptr, *this, {.capture = false});
  startup.upload({});
  startup.launch();
  startup.collect();
}

std::byte* State::data(const std::string& name) const { return entries_.at(name).memory.get(); }

std::vector<StateView> State::views() const {
  std::vector<StateView> views;
  for (const auto& [name, entry] : entries_) {
    StateView view{name, entry.spec.type, entry.spec.role, entry.memory.get()};
    if (entry.spec.parts.empty()) views.push_back(view);
    for (const StatePart& part : entry.spec.parts) {
      view.name = part.name;
      view.type.dims[0] = part.rows;
      views.push_back(view);
      view.data += view.type.bytes();
    }
  }
  std::sort(views.begin(), views.end(),
            [](const auto& a, const auto& b) { return a.name < b.name; });
  return views;
}

void State::read(const StateView& view, int64_t offset, std::span<std::byte> to) {
  expect(offset + std::ssize(to) <= view.type.bytes(), "a read passes the end of a state");
  stream_->copy(to.data(), view.data + offset, std::ssize(to));
  finish();
}

void State::write(const StateView& view, int64_t offset, std::span<const std::byte> from) {
  expect(offset + std::ssize(from) <= view.type.bytes(), "a write passes the end of a state");
  stream_->copy(view.data + offset, from.data(), std::ssize(from));
  finish();
}

void State::finish() {
  stream_->record(*done_);
  wait_for(*done_, nullptr, after(std::chrono::minutes(10)), "a copy of the model");
}

}  // namespace lockstep
