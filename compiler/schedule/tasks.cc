#include "compiler/schedule/tasks.h"

#include <algorithm>
#include <iterator>
#include <map>

namespace lockstep {
namespace {

// form_kernels expects a whole step, but gets one run of stages. So a buffer that later runs read
// is marked as an output, which makes it be stored, and one that earlier runs wrote is marked as
// the batch. Returns the buffers' true spaces.
std::map<int, Space> disguise_borders(Lowered& run, const std::vector<size_t>& last_use,
                                      size_t end) {
  std::map<int, Space> spaces;
  for (const Operation& operation : run.operations) {
    for (const auto& [buffer, reads, writes] : operation.uses()) {
      Space& space = run.buffers[buffer].range.space;
      if (space == Space::kState || !spaces.try_emplace(buffer, space).second) continue;
      if (!writes) {
        space = Space::kBatch;
      } else if (last_use[buffer] >= end) {
        space = Space::kOutput;
      }
    }
  }
  return spaces;
}

// Fuses each run of stages between two tasks on its own, which keeps the operations' order.
std::vector<Task> form_kernels_in_order(Lowered& lowered, const CompileOptions& options) {
  std::vector<Operation> all = std::move(lowered.operations);
  std::vector<size_t> last_use(lowered.buffers.size());
  for (size_t index = 0; index < all.size(); ++index) {
    for (const BufferUse& use : all[index].uses()) last_use[use.buffer] = index;
  }
  std::vector<Task> tasks;
  for (size_t end = 0; end < all.size();) {
    if (std::optional<Task>& task = all[end].task) {
      tasks.push_back(std::move(*task));
      ++end;
      continue;
    }
    lowered.operations.clear();
    for (; end < all.size() && !all[end].task; ++end)
      lowered.operations.push_back(std::move(all[end]));
    const std::map<int, Space> disguised = disguise_borders(lowered, last_use, end);
    std::ranges::move(form_kernels(lowered, options), std::back_inserter(tasks));
    for (const auto& [buffer, space] : disguised) lowered.buffers[buffer].range.space = space;
  }
  return tasks;
}

// Reads and writes of offloaded states go through the arena, by copies.
void add_transfers(Lowered& lowered) {
  std::vector<Operation> operations;
  const auto copy = [&](Copy::Direction direction, int from, int to, const std::string& source) {
    Task task{Copy{direction, lowered.buffers[from].range.bytes},
              {{from, true, false}, {to, false, true}},
              source};
    operations.emplace_back().task = std::move(task);
  };
  // For each offloaded state that has been read, its copy on the device.
  std::map<int, int> fetched;
  for (Operation& operation : lowered.operations) {
    int written = -1;
    for (const auto& [buffer, reads, writes] : operation.uses()) {
      const Range range = lowered.buffers[buffer].range;
      if (range.space != Space::kState || !lowered.plan.states[range.state].offloaded) continue;
      if (writes) {
        written = buffer;
        continue;
      }
      if (!fetched.contains(buffer)) {
        fetched[buffer] = add_arena_buffer_like(lowered, buffer);
        copy(Copy::Direction::kToDevice, buffer, fetched[buffer],
             lowered.plan.states[range.state].name);
      }
      rename_buffer(operation, buffer, fetched[buffer]);
    }
    const int staged = written < 0 ? -1 : add_arena_buffer_like(lowered, written);
    if (staged >= 0) rename_buffer(operation, written, staged);
    operations.push_back(std::move(operation));
    if (staged < 0) continue;
    copy(Copy::Direction::kToHost, staged, written,
         lowered.plan.states[lowered.buffers[written].range.state].name);
  }
  lowered.operations = std::move(operations);
}

}  // namespace

void rename_buffer(Operation& operation, int from, int to) {
  for (Stage& stage : operation.stages) {
    stage.for_each_access([&](Access& at) {
      if (at.operand == from) at.operand = to;
    });
  }
  if (!operation.task) return;
  for (BufferUse& use : operation.task->uses) {
    if (use.buffer == from) use.buffer = to;
  }
}

int add_arena_buffer_like(Lowered& lowered, int buffer) {
  BufferInfo info = lowered.buffers[buffer];
  info.range = {.bytes = info.range.bytes};
  return append(lowered.buffers, info);
}

std::vector<Task> make_tasks(Lowered& lowered, const CompileOptions& options) {
  add_transfers(lowered);
  if (options.fuse) inline_stages(lowered, options);
  if (!options.save_memory) return form_kernels(lowered, options);
  order_for_memory(lowered, options);
  return form_kernels_in_order(lowered, options);
}

}  // namespace lockstep
