#include <algorithm>
#include <map>

#include "compiler/lower/lowered.h"

namespace lockstep {
namespace {

struct Dependency {
  int on;
  // The fewest levels between the two: 0 if they can share a launch.
  int gap;
};

// Whether all of the operation's accesses to the buffer stay in rows, of which it has `rows`.
bool stays_in_rows(const Lowered& lowered, const Operation& operation, int buffer, int64_t rows) {
  const BufferInfo& info = lowered.buffers[buffer];
  for (const Stage& stage : operation.stages) {
    const auto escapes = [&](const Access& at) {
      return at.operand == buffer && (stage.dims[0] != rows || !stays_in_row(stage, at, info));
    };
    if (stage.any_access(escapes)) return false;
    for (const Load& load : stage.loads) {
      if (load.at.operand == buffer && load.kind != Load::Kind::kMemory) return false;
    }
  }
  return true;
}

int gap_between(const Lowered& lowered, const Operation& a, const Operation& b, int buffer) {
  if (a.task || b.task || a.extent != b.extent || lowered.buffers[buffer].per_tile) return 1;
  const int64_t rows = a.stages[0].dims[0];
  return stays_in_rows(lowered, a, buffer, rows) && stays_in_rows(lowered, b, buffer, rows) ? 0 : 1;
}

std::vector<std::vector<Dependency>> find_dependencies(const Lowered& lowered) {
  std::vector<std::vector<Dependency>> dependencies;
  UseHistory history(lowered.buffers.size());
  for (const Operation& operation : lowered.operations) {
    std::vector<Dependency>& own = dependencies.emplace_back();
    for (const auto& [earlier, buffer] : history.add(operation.uses())) {
      own.push_back(
          {earlier, gap_between(lowered, lowered.operations[earlier], operation, buffer)});
    }
  }
  return dependencies;
}

// For each operation, whether it needs nothing of this step's batch.
std::vector<bool> find_batch_free(const Lowered& lowered,
                                  const std::vector<std::vector<Dependency>>& dependencies) {
  std::vector<bool> batch_free(lowered.operations.size());
  for (size_t index = 0; index < batch_free.size(); ++index) {
    const Operation& operation = lowered.operations[index];
    bool free = !operation.task && !operation.batched();
    for (const BufferUse& use : operation.uses()) {
      free = free && lowered.buffers[use.buffer].range.space != Space::kBatch;
    }
    for (const Dependency& dependency : dependencies[index])
      free = free && batch_free[dependency.on];
    batch_free[index] = free;
  }
  return batch_free;
}

// Whether it moves fewer bytes to compute the operation later than to store its result until then.
// `fresh` says whether an input would then have to be stored only for this operation.
template <typename Fresh>
bool is_cheaper_later(const Lowered& lowered, const Operation& operation, const Fresh& fresh) {
  int64_t saved = 0;
  std::map<int, int64_t> costs;
  for (const Stage& stage : operation.stages) {
    if (stage.reduces()) return false;
    saved +=
        2 * element_count(stage.dims) * size_of(lowered.buffers[stage.stores[0].at.operand].dtype);
    for (const Load& load : stage.loads) {
      if (load.kind != Load::Kind::kMemory) return false;
      costs[load.at.operand] =
          lowered.buffers[load.at.operand].range.bytes * (fresh(load.at.operand) ? 2 : 1);
    }
  }
  for (const auto& [buffer, bytes] : costs) saved -= bytes;
  return saved > 0;
}

}  // namespace

bool stays_in_row(const Stage& stage, const Access& access, const BufferInfo& buffer) {
  const int64_t rows = stage.dims[0];
  const int64_t row_size = buffer.elements / rows;
  if (buffer.elements % rows != 0 || (rows > 1 && access.strides[0] != row_size)) return false;
  int64_t last = access.offset;
  for (int axis = 1; axis < stage.rank(); ++axis) {
    last += access.strides[axis] * (stage.dims[axis] - 1);
  }
  return last < row_size;
}

std::vector<int> assign_levels(const Lowered& lowered) {
  const auto dependencies = find_dependencies(lowered);
  std::vector<int> levels(dependencies.size());
  int last_level = 0;
  for (size_t index = 0; index < levels.size(); ++index) {
    for (const auto& [on, gap] : dependencies[index]) {
      levels[index] = std::max(levels[index], levels[on] + gap);
    }
    last_level = std::max(last_level, levels[index]);
  }

  // Work on gradients and weights waits until it is needed, which gathers all updates in one
  // launch. What needs no batch, such as casts of weights, stays together at the start.
  const std::vector<bool> batch_free = find_batch_free(lowered, dependencies);
  std::vector<int> latest(levels.size(), last_level);
  // The first level with a reader whose launch an operation could share.
  std::vector<int> joinable(levels.size(), last_level + 1);
  std::vector<int> written_at(lowered.buffers.size(), -1);
  for (size_t index = 0; index < levels.size(); ++index) {
    for (const Stage& stage : lowered.operations[index].stages)
      written_at[stage.stores[0].at.operand] = levels[index];
  }
  for (size_t index = levels.size(); index-- > 0;) {
    const Operation& operation = lowered.operations[index];
    if (!operation.task && !operation.batched() && !batch_free[index])
      levels[index] = latest[index];
    const auto fresh = [&](int buffer) { return written_at[buffer] == levels[index]; };
    if (operation.batched() && joinable[index] == latest[index] &&
        is_cheaper_later(lowered, operation, fresh)) {
      levels[index] = latest[index];
    }
    for (const auto& [on, gap] : dependencies[index]) {
      if (gap == 0) joinable[on] = std::min(joinable[on], levels[index]);
      latest[on] = std::min(latest[on], levels[index] - gap);
    }
  }
  return levels;
}

}  // namespace lockstep
