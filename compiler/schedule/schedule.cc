#include "compiler/schedule/schedule.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

Dependencies find_dependencies(const std::vector<Task>& tasks, size_t buffers) {
  Dependencies dependencies(tasks.size());
  std::vector<int> writer(buffers, -1);
  std::vector<std::vector<int>> readers(buffers);
  for (int index = 0; index < std::ssize(tasks); ++index) {
    std::vector<int>& on = dependencies[index];
    for (const auto& [buffer, reads, writes] : tasks[index].uses) {
      on.push_back(writer[buffer]);
      if (writes) on.insert(on.end(), readers[buffer].begin(), readers[buffer].end());
      if (writes) writer[buffer] = index;
      if (reads) readers[buffer].push_back(index);
    }
    std::erase_if(on, [&](int other) { return other < 0 || other == index; });
  }
  return dependencies;
}

}  // namespace

void Precedence::append(const std::vector<int>& direct) {
  std::vector<uint64_t> all(bits_.size() / 64 + 1);
  for (int earlier : direct) {
    all[earlier / 64] |= uint64_t{1} << (earlier % 64);
    for (size_t word = 0; word < bits_[earlier].size(); ++word) all[word] |= bits_[earlier][word];
  }
  bits_.push_back(std::move(all));
}

Plan schedule(std::vector<Task> tasks, Lowered& lowered, const CompileOptions& options) {
  for (Task& task : tasks) {
    if (!std::holds_alternative<Collective>(task.work)) continue;
    std::erase_if(task.uses,
                  [&](const BufferUse& use) { return lowered.buffers[use.buffer].is_token(); });
  }
  const Dependencies dependencies = find_dependencies(tasks, lowered.buffers.size());
  const std::vector<int> streams = assign_streams(tasks, dependencies, options.side_streams);
  Plan plan = lowered.plan;
  for (int stream : streams) plan.streams = std::max(plan.streams, stream + 1);

  Precedence order;
  std::vector<int> latest(plan.streams, -1);
  for (int index = 0; index < std::ssize(tasks); ++index) {
    std::vector<int> direct = dependencies[index];
    if (const int before = std::exchange(latest[streams[index]], index); before >= 0) {
      direct.push_back(before);
    }
    order.append(direct);
  }
  plan.arena_bytes = place_in_arena(tasks, order, lowered.buffers);

  for (size_t index = 0; index < tasks.size(); ++index) {
    Task& task = tasks[index];
    Instruction instruction{
        .work = std::move(task.work), .stream = streams[index], .source = std::move(task.source)};
    for (const BufferUse& use : task.uses) {
      instruction.operands.push_back({lowered.buffers[use.buffer].range, use.writes});
    }
    plan.instructions.push_back(std::move(instruction));
  }
  derive_waits(plan);
  return plan;
}

}  // namespace lockstep
