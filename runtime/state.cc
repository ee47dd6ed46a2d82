#include "runtime/state.h"

#include <algorithm>

#include "runtime/first_values.h"

namespace lockstep {

void State::declare(const std::vector<StateSpec>& specs, const CompileOptions& options) {
  std::vector<StateSpec> allocated;
  for (const StateSpec& spec : specs) {
    if (memory_.contains(spec.name)) {
      const StateSpec& known = memory_.entries().at(spec.name).spec;
      expect(known.type == spec.type && known.offloaded == spec.offloaded,
             "a state changed its type or its place");
    } else if (spec.role == StateRole::kTable) {
      memory_.add(spec, tables_.address(spec.name));
    } else {
      memory_.allocate(allocated.emplace_back(spec));
    }
  }
  write_first_values(allocated, options, group_.device(), memory_);
  for (const StateSpec& spec : allocated) {
    if (spec.values)
      memory_.copy(memory_.data(spec.name), spec.values->data.data(), spec.type.bytes());
  }
}

std::vector<StateView> State::views() const {
  std::vector<StateView> views;
  for (const TableTensor& tensor : tables_.tensors()) {
    views.push_back(
        {.name = tensor.name, .type = tensor.type, .role = tensor.role, .managed = true});
  }
  for (const auto& [name, entry] : memory_.entries()) {
    if (!entry.spec.members.empty() || entry.spec.role == StateRole::kTable) continue;
    StateView view{name, entry.spec.type, entry.spec.role, entry.data};
    if (entry.spec.shard) {
      view.shard_bytes = view.type.bytes();
      view.type = entry.spec.shard->whole;
    }
    if (entry.spec.parts.empty()) views.push_back(view);
    for (const StatePart& part : entry.spec.parts) {
      view.name = part.name;
      view.type.dims[0] = part.rows;
      views.push_back(view);
      view.data += view.type.bytes();
    }
  }
  std::ranges::sort(views, {}, &StateView::name);
  return views;
}

void State::read(const StateView& view, int64_t offset, std::span<std::byte> to) {
  expect(offset + std::ssize(to) <= view.type.bytes() && view.shard_bytes == 0 && view.holder < 0,
         "a rank reads only what it holds");
  if (view.managed) return tables_.read(view.name, offset, to);
  memory_.copy(to.data(), view.data + offset, std::ssize(to));
}

void State::write(const StateView& view, int64_t offset, std::span<const std::byte> from) {
  expect(offset + std::ssize(from) <= view.type.bytes(), "a write passes the end of a state");
  if (view.managed) return tables_.write(view.name, offset, from);
  const int64_t first = view.shard_bytes * group_.rank();
  const int64_t last = view.shard_bytes > 0 ? first + view.shard_bytes : view.type.bytes();
  const int64_t begin = std::max(offset, first);
  const int64_t end = std::min(offset + std::ssize(from), last);
  if (begin >= end) return;
  memory_.copy(view.data + (begin - first), from.data() + (begin - offset), end - begin);
}

}  // namespace lockstep
