#include "compiler/schedule/schedule.h"

#include <algorithm>
#include <utility>

#include "compiler/passes/step_limits.h"

namespace lockstep {
namespace {

Dependencies find_dependencies(const std::vector<Task>& tasks, size_t buffers) {
  Dependencies dependencies;
  UseHistory history(buffers);
  for (const Task& task : tasks) {
    std::vector<int>& own = dependencies.emplace_back();
    for (const Conflict& conflict : history.add(task.uses)) own.push_back(conflict.earlier);
  }
  return dependencies;
}

// Further rings, and copies to and from the host, have streams of their own.
void assign_named_streams(const std::vector<Task>& tasks, int rings, std::vector<int>& streams,
                          Plan& plan) {
  const int first = plan.streams;
  for (size_t index = 0; index < tasks.size(); ++index) {
    const auto* collective = std::get_if<Collective>(&tasks[index].work);
    const auto* copy = std::get_if<Copy>(&tasks[index].work);
    std::string name;
    if (collective && collective->ring.id % rings > 0) {
      name = "comm" + std::to_string(collective->ring.id % rings);
    } else if (copy && copy->direction != Copy::Direction::kWithinDevice) {
      name = copy->direction == Copy::Direction::kToDevice ? "in" : "out";
    } else {
      continue;
    }
    streams[index] = first + find_or_append(plan.named_streams, name);
  }
  plan.streams += static_cast<int>(plan.named_streams.size());
}

// Keeps the other streams within a few launches of the main one, so that the arena can be reused.
// These dependencies become waits only where arena bytes are in fact reused.
void add_pacing(const std::vector<int>& streams, Dependencies& dependencies) {
  constexpr size_t kSlack = 6;
  std::vector<int> main_tasks;
  // For each task of the main stream, the others that were launched just before it.
  std::vector<std::vector<int>> beside(1);
  for (int index = 0; index < std::ssize(streams); ++index) {
    std::vector<int>& on = dependencies[index];
    if (streams[index] != Plan::kMainStream) {
      if (!main_tasks.empty()) on.push_back(main_tasks.back());
      beside.back().push_back(index);
      continue;
    }
    if (main_tasks.size() >= kSlack) {
      const std::vector<int>& old = beside[main_tasks.size() - kSlack];
      on.insert(on.end(), old.begin(), old.end());
    }
    main_tasks.push_back(index);
    beside.emplace_back();
  }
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
  check_launches(tasks.size());
  for (Task& task : tasks) {
    if (auto* spec = std::get_if<KernelSpec>(&task.work)) {
      for (const auto& [buffer, reads, writes] : task.uses) {
        const BufferInfo& info = lowered.buffers[buffer];
        spec->operands.push_back({info.dtype, info.elements, reads, writes});
      }
    } else if (std::holds_alternative<Collective>(task.work)) {
      std::erase_if(task.uses,
                    [&](const BufferUse& use) { return lowered.buffers[use.buffer].is_token(); });
    }
  }
  if (options.looks_ahead) look_ahead(tasks, lowered);
  if (options.looks_ahead && options.side_streams > 0 && !options.save_memory) {
    cover_exchange(tasks, find_dependencies(tasks, lowered.buffers.size()), lowered,
                   {options.device, options.ranks});
  }
  Dependencies dependencies = find_dependencies(tasks, lowered.buffers.size());
  std::vector<int> streams =
      assign_streams(tasks, dependencies, options.save_memory ? 0 : options.side_streams);
  Plan plan = lowered.plan;
  for (int stream : streams) plan.streams = std::max(plan.streams, stream + 1);
  assign_named_streams(tasks, options.rings, streams, plan);
  if (options.save_memory) add_pacing(streams, dependencies);

  Precedence order;
  std::vector<int> latest(plan.streams, -1);
  for (int index = 0; index < std::ssize(tasks); ++index) {
    std::vector<int> direct = dependencies[index];
    if (const int before = std::exchange(latest[streams[index]], index); before >= 0) {
      direct.push_back(before);
    }
    order.append(direct);
  }
  plan.arena_bytes = assign_arena_offsets(tasks, order, lowered.buffers);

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
