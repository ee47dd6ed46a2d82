// While the tables' gradients travel, a rank has nothing to compute, and while it updates their
// rows, the network is idle. So the last weight gradients are put off to the first of these times,
// and their sums over the ranks to the second.
#include <algorithm>

#include "compiler/schedule/schedule.h"
#include "core/network.h"

namespace lockstep {
namespace {

const Collective* collective_of(const Task& task, Collective::Kind kind) {
  const auto* collective = std::get_if<Collective>(&task.work);
  return collective && collective->kind == kind ? collective : nullptr;
}

// The first half of this step's all-to-alls fetch rows, and the rest return their gradients.
std::vector<int> find_returns(const std::vector<Task>& tasks, const Lowered& lowered) {
  std::vector<int> exchanges;
  for (int index = 0; index < std::ssize(tasks); ++index) {
    const Task& task = tasks[index];
    if (collective_of(task, Collective::Kind::kAllToAll) &&
        lowered.buffers[task.uses.back().buffer].in_arena()) {
      exchanges.push_back(index);
    }
  }
  exchanges.erase(exchanges.begin(), exchanges.end() - std::ssize(exchanges) / 2);
  return exchanges;
}

// Adds what needs the marked tasks, and then what only they need, of those before `end`.
void mark_related(std::vector<bool>& marked, const std::vector<Task>& tasks,
                  const Dependencies& dependencies, int end) {
  for (int index = 0; index < end; ++index) {
    if (std::ranges::any_of(dependencies[index], [&](int on) { return marked[on]; }))
      marked[index] = true;
  }
  std::vector<bool> serves_marked(end + 1);
  std::vector<bool> serves_other(end + 1);
  for (int index = end; index >= 0; --index) {
    if (serves_marked[index] && !serves_other[index] &&
        !std::holds_alternative<Collective>(tasks[index].work)) {
      marked[index] = true;
    }
    for (const int on : dependencies[index])
      (marked[index] ? serves_marked : serves_other)[on] = true;
  }
}

}  // namespace

void cover_exchange(std::vector<Task>& tasks, const Dependencies& dependencies,
                    const Lowered& lowered, const Network& network) {
  // Updating the rows takes about this share of the time that their gradients travel.
  constexpr double kUpdateShare = 0.75;
  const std::vector<int> returns = find_returns(tasks, lowered);
  if (returns.empty()) return;
  const int last = returns.back();
  std::vector<bool> is_needed(tasks.size());
  double time_left = 0;
  for (const int index : returns) {
    is_needed[index] = true;
    time_left += kUpdateShare * network.microseconds(std::get<Collective>(tasks[index].work));
  }
  std::vector<bool> deferred(tasks.size());
  for (int index = last; index >= 0; --index) {
    if (is_needed[index]) {
      for (const int on : dependencies[index]) is_needed[on] = true;
    } else if (std::holds_alternative<Collective>(tasks[index].work)) {
      const Collective* sum = collective_of(tasks[index], Collective::Kind::kAllReduce);
      if (!sum || (time_left -= network.microseconds(*sum)) < 0) break;
      deferred[index] = true;
    }
  }
  mark_related(deferred, tasks, dependencies, last);
  for (int index = 0; index < last; ++index) tasks[index].is_deferred = deferred[index];
  std::stable_partition(tasks.begin(), tasks.begin() + last + 1,
                        [](const Task& task) { return !task.is_deferred; });
}

}  // namespace lockstep
