// The order for large models. Work on rows keeps the program's order. Weights are gathered or
// copied in shortly before it needs them, and each gradient leaves, and is applied, soon after it
// is made.
//
// Every choice is counted in kernel tasks (matmuls, mostly), which all ranks have alike, so that
// their collectives come out in one order.
#include <algorithm>
#include <map>
#include <set>

#include "compiler/schedule/tasks.h"

namespace lockstep {
namespace {

// These all count kernel tasks.
constexpr int kTasksBesideCollective = 2;  // run while a gradient is being reduced
constexpr int kTasksKept = 2;              // a weight stays in memory after its last use
constexpr int kGatherLead = 2;             // an all-gather starts before its first use
constexpr int kCopyLead = 3;               // a copy from the host starts before its first use

template <typename Kind>
bool is(const Operation& operation) {
  return operation.task && std::holds_alternative<Kind>(operation.task->work);
}

struct Step {
  Operation operation;
  // It needs only states, and fills the arena: a gather, a copy or a cast of weights.
  bool prepares = false;
};

class Sequencer {
 public:
  explicit Sequencer(Lowered& lowered)
      : lowered_(lowered),
        operations_(lowered.operations),
        count_(static_cast<int>(operations_.size())),
        needs_(count_),
        prepares_(count_),
        on_rows_(count_),
        placed_(count_) {
    classify();
  }

  std::vector<Step> run() && {
    std::multimap<int, int> due = find_due_times();
    const auto place_due = [&](int now) {
      for (; !due.empty() && due.begin()->first <= now; due.erase(due.begin()))
        place(due.begin()->second);
    };
    int latest = -1;
    for (int index = 0; index < count_; ++index) {
      if (!on_rows_[index]) continue;
      // Only beside a task, where nothing would have fused anyway.
      const bool is_task = is<KernelSpec>(operations_[index]);
      if (is_task) place_due(latest);
      place(latest = index);
      if (is_task) place_due(latest);
    }
    place_due(INT32_MAX);
    return map_each(order_, [&](int i) { return Step{std::move(operations_[i]), prepares_[i]}; });
  }

 private:
  void classify() {
    UseHistory history(lowered_.buffers.size());
    for (int index = 0; index < count_; ++index) {
      const Operation& operation = operations_[index];
      const std::vector<BufferUse> uses = operation.uses();
      bool on_rows = operation.batched() || is<KernelSpec>(operation);
      bool prepares = true;
      for (const auto& [buffer, reads, writes] : uses) {
        const BufferInfo& info = lowered_.buffers[buffer];
        const int writer = history.writer_of(buffer);
        const bool is_ready =
            info.range.space != Space::kBatch && (writer < 0 || prepares_[writer]);
        on_rows = on_rows || info.per_tile;
        prepares = prepares && (writes ? info.in_arena() : is_ready);
      }
      for (const Conflict& conflict : history.add(uses)) needs_[index].push_back(conflict.earlier);
      on_rows_[index] = on_rows;
      prepares_[index] = prepares && !on_rows;
    }
  }

  // When the result of a collective that starts at `time` is expected.
  int after_collective(int time) const {
    int tasks = 0;
    for (int index = time + 1; index < count_; ++index) {
      if (is<KernelSpec>(operations_[index]) && ++tasks == kTasksBesideCollective) return index;
    }
    return std::max(time, count_) + 1;
  }

  // Collectives, copies and writes of state, by the operation on rows after which they can run.
  std::multimap<int, int> find_due_times() const {
    std::multimap<int, int> due;
    std::vector<int> done(count_);
    for (int index = 0; index < count_; ++index) {
      int time = -1;
      for (int other : needs_[index]) time = std::max(time, done[other]);
      done[index] = on_rows_[index] ? index : time;
      if (on_rows_[index] || prepares_[index]) continue;
      const Operation& operation = operations_[index];
      if (is<Collective>(operation)) done[index] = after_collective(time);
      const auto leaves_arena = [&](const BufferUse& use) {
        return use.writes && !lowered_.buffers[use.buffer].in_arena();
      };
      if (operation.task || std::ranges::any_of(operation.uses(), leaves_arena))
        due.emplace(time, index);
    }
    return due;
  }

  // With all that it still needs, in their first order.
  void place(int index) {
    const auto first = static_cast<std::ptrdiff_t>(order_.size());
    for (std::vector<int> pending{index}; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      if (placed_[next]) continue;
      placed_[next] = true;
      order_.push_back(next);
      pending.insert(pending.end(), needs_[next].begin(), needs_[next].end());
    }
    std::sort(order_.begin() + first, order_.end());
  }

  const Lowered& lowered_;
  std::vector<Operation>& operations_;
  int count_;
  std::vector<std::vector<int>> needs_;
  std::vector<bool> prepares_;
  std::vector<bool> on_rows_;
  std::vector<bool> placed_;
  std::vector<int> order_;
};

// Lets large weights go after use, and brings them in again for the backward pass.
class Refetcher {
 public:
  Refetcher(Lowered& lowered, int64_t large_bytes) : lowered_(lowered), large_bytes_(large_bytes) {}

  std::vector<Step> run(std::vector<Step> steps) && {
    for (Step& step : steps) {
      const std::vector<BufferUse> uses = step.operation.uses();
      const bool arrives =
          step.operation.task || std::ranges::any_of(uses, [&](const BufferUse& use) {
            return use.reads && prepared_.contains(use.buffer) && prepared_.at(use.buffer).arrives;
          });
      for (const auto& [buffer, reads, writes] : uses) {
        if (writes && step.prepares) prepared_[buffer] = {step.operation, arrives, buffer, tasks_};
      }
      add(std::move(step));
      for (const auto& [buffer, reads, writes] : uses) {
        if (writes && !lowered_.buffers[buffer].in_arena()) overwritten_.insert(buffer);
      }
    }
    return std::move(steps_);
  }

 private:
  struct Prepared {
    Operation recipe;
    // It comes from a gather or a copy.
    bool arrives = false;
    int latest = -1;
    int last_used = 0;
  };

  void add(Step step) {
    std::set<int> read;
    for (const BufferUse& use : step.operation.uses()) {
      if (use.reads && prepared_.contains(use.buffer)) read.insert(use.buffer);
    }
    for (int buffer : read) rename_buffer(step.operation, buffer, fresh(buffer));
    if (is<KernelSpec>(step.operation)) ++tasks_;
    steps_.push_back(std::move(step));
  }

  bool can_repeat(int buffer) const {
    if (!prepared_.contains(buffer)) return !overwritten_.contains(buffer);
    return std::ranges::all_of(prepared_.at(buffer).recipe.uses(), [&](const BufferUse& use) {
      return !use.reads || can_repeat(use.buffer);
    });
  }

  int fresh(int buffer) {
    Prepared& prepared = prepared_.at(buffer);
    if (prepared.arrives && tasks_ - prepared.last_used > kTasksKept &&
        lowered_.buffers[buffer].range.bytes >= large_bytes_ && can_repeat(buffer)) {
      Step again{prepared.recipe, true};
      prepared.latest = add_arena_buffer_like(lowered_, buffer);
      rename_buffer(again.operation, buffer, prepared.latest);
      add(std::move(again));
    }
    prepared.last_used = tasks_;
    return prepared.latest;
  }

  Lowered& lowered_;
  int64_t large_bytes_;
  std::map<int, Prepared> prepared_;
  std::set<int> overwritten_;
  int tasks_ = 0;
  std::vector<Step> steps_;
};

// How many tasks each step should move up by: copies and gathers, and the casts before gathers.
std::vector<int> find_leads(const std::vector<Step>& steps) {
  std::vector<int> leads(steps.size());
  std::set<int> to_gather;
  for (size_t index = steps.size(); index-- > 0;) {
    const Operation& operation = steps[index].operation;
    if (!steps[index].prepares) continue;
    const std::vector<BufferUse> uses = operation.uses();
    const auto is_gathered = [&](const BufferUse& use) {
      return use.writes && to_gather.contains(use.buffer);
    };
    if (is<Copy>(operation)) {
      leads[index] = kCopyLead;
    } else if (is<Collective>(operation) || std::ranges::any_of(uses, is_gathered)) {
      leads[index] = kGatherLead;
      for (const BufferUse& use : uses) to_gather.insert(use.buffer);
    }
  }
  return leads;
}

bool feeds(const Operation& earlier, const Operation& later) {
  const std::vector<BufferUse> needed = later.uses();
  return std::ranges::any_of(earlier.uses(), [&](const BufferUse& use) {
    return use.writes && std::ranges::count(needed, use.buffer, &BufferUse::buffer) > 0;
  });
}

std::vector<Operation> prefetch(std::vector<Step> steps) {
  const std::vector<int> leads = find_leads(steps);
  std::vector<size_t> order;
  for (size_t index = 0; index < steps.size(); ++index) {
    auto place = order.end();
    int passed = 0;
    for (auto before = order.end(); passed < leads[index] && before != order.begin();) {
      const Step& other = steps[*--before];
      if (leads[*before] == leads[index] || feeds(other.operation, steps[index].operation)) break;
      if (other.prepares || !other.operation.task || is<Collective>(other.operation)) continue;
      place = before;
      ++passed;
    }
    order.insert(place, index);
  }
  return map_each(order, [&](size_t index) { return std::move(steps[index].operation); });
}

}  // namespace

void order_for_memory(Lowered& lowered, const CompileOptions& options) {
  lowered.operations =
      prefetch(Refetcher(lowered, options.bucket_bytes).run(Sequencer(lowered).run()));
}

}  // namespace lockstep
