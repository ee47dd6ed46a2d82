// Moves the work that needs only a batch's ids into the step before: listing and routing the keys,
// their exchange, the vote, finding the keys that a table knows, and a host table's prefetch.
// Nothing is stale, since keys are added and rows are fetched in their own step. The ranks' order
// of collectives stays one, on one communicator.
#include <algorithm>
#include <map>

#include "compiler/schedule/schedule.h"
#include "core/table_work.h"

namespace lockstep {
namespace {

const TableWork* table_work_of(const Task& task) {
  const auto* spec = std::get_if<KernelSpec>(&task.work);
  const auto* kernel = spec ? std::get_if<TableKernel>(&spec->body) : nullptr;
  return kernel ? kernel->work.get() : nullptr;
}

template <typename... Ops>
bool does(const Task& task) {
  const TableWork* work = table_work_of(task);
  return work && (std::holds_alternative<Ops>(work->op) || ...);
}

bool is_collective(const Task& task) { return std::holds_alternative<Collective>(task.work); }

std::vector<bool> find_ahead(const std::vector<Task>& tasks,
                             const std::vector<BufferInfo>& buffers) {
  std::vector<bool> ahead(tasks.size());
  std::vector<bool> from_batch = map_each(
      buffers, [](const BufferInfo& buffer) { return buffer.range.space == Space::kBatch; });
  for (size_t index = 0; index < tasks.size(); ++index) {
    const Task& task = tasks[index];
    const TableWork* work = table_work_of(task);
    ahead[index] = does<tables::Recall, tables::Prefetch>(task);
    const auto suits = [&](const BufferUse& use) {
      return use.writes ? buffers[use.buffer].in_arena()
                        : static_cast<bool>(from_batch[use.buffer]);
    };
    if (!(work || is_collective(task)) || !std::ranges::all_of(task.uses, suits)) continue;
    for (const BufferUse& use : task.uses) from_batch[use.buffer] = true;
    ahead[index] = is_collective(task);
  }
  // Then all that these need.
  std::vector<bool> needed(buffers.size());
  bool has_table = false;
  for (size_t index = tasks.size(); index-- > 0;) {
    const std::vector<BufferUse>& uses = tasks[index].uses;
    for (const BufferUse& use : uses) {
      if (use.writes && needed[use.buffer]) ahead[index] = true;
    }
    if (!ahead[index]) continue;
    has_table |= table_work_of(tasks[index]) != nullptr;
    for (const BufferUse& use : uses) needed[use.buffer] = buffers[use.buffer].in_arena();
  }
  // The vote alone is hidden by the forward pass anyway.
  return has_table ? ahead : std::vector<bool>();
}

// The network is free once the rows have been fetched, by the first half of the all-to-alls, and a
// table once it has reported.
size_t end_of_fetches(const std::vector<Task>& tasks, const std::vector<bool>& ahead) {
  std::vector<size_t> exchanges;
  size_t end = 0;
  for (size_t index = 0; index < tasks.size(); ++index) {
    const auto* collective = std::get_if<Collective>(&tasks[index].work);
    if (!ahead[index] && collective && collective->kind == Collective::Kind::kAllToAll)
      exchanges.push_back(index);
    if (does<tables::MakeReady, tables::Status>(tasks[index])) end = index + 1;
  }
  return exchanges.empty() ? end : exchanges[(exchanges.size() - 1) / 2] + 1;
}

}  // namespace

void look_ahead(std::vector<Task>& tasks, Lowered& lowered) {
  std::vector<BufferInfo>& buffers = lowered.buffers;
  const std::vector<bool> ahead = find_ahead(tasks, buffers);
  if (ahead.empty()) return;
  constexpr int64_t kAlignment = 256;
  int64_t& end = lowered.plan.prepared_end = round_up(lowered.plan.batch_bytes(), kAlignment);
  // For each of this step's buffers, the same one of the next step.
  std::map<int, int> next;
  for (size_t index = 0; index < tasks.size(); ++index) {
    if (!ahead[index]) continue;
    // A prefetch takes little room, and must start early since it waits for the bus.
    if (auto* spec = std::get_if<KernelSpec>(&tasks[index].work))
      spec->yields = !does<tables::Prefetch>(tasks[index]);
    for (BufferUse& use : tasks[index].uses) {
      Range& range = buffers[use.buffer].range;
      if (range.space == Space::kState) continue;
      if (range.space == Space::kArena) {
        range = {Space::kBatch, 0, end, range.bytes};
        end += round_up(range.bytes, kAlignment);
      }
      if (!next.contains(use.buffer)) {
        BufferInfo twin = buffers[use.buffer];
        twin.range.space = Space::kNextBatch;
        next[use.buffer] = append(buffers, twin);
      }
      use.buffer = next.at(use.buffer);
    }
  }
  const auto works_ahead = [&](const Task& task) {
    return buffers[task.uses.front().buffer].range.space == Space::kNextBatch;
  };
  std::stable_partition(tasks.begin(),
                        tasks.begin() + static_cast<int>(end_of_fetches(tasks, ahead)),
                        std::not_fn(works_ahead));
}

}  // namespace lockstep
