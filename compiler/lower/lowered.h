// The step as operations over buffers: the form between the Graph and the Plan.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/options.h"
#include "core/graph.h"
#include "core/lists.h"
#include "core/plan.h"

namespace lockstep {

struct BufferInfo {
  DType dtype = DType::kF32;
  int64_t elements = 0;
  // An arena buffer gets its offset last of all.
  Range range;
  // Holds one partial sum for each tile. Its reader reduces them along its last axis.
  bool per_tile = false;

  // Holds nothing: tasks use it only to keep their order.
  bool is_token() const { return range.space == Space::kOutput && range.bytes == 0; }
  bool in_arena() const { return range.space == Space::kArena; }
};

struct BufferUse {
  int buffer = -1;
  bool reads = false;
  bool writes = false;
};

// One launch, whose operands are `uses`. Scheduling describes them in a kernel's KernelSpec.
struct Task {
  Work work;
  std::vector<BufferUse> uses;
  std::string source;
  // It waits its turn on the main stream, where it would otherwise start as soon as it could.
  bool is_deferred = false;
};

// Either a task that fuses with nothing, or the stages that fill one buffer. Their accesses name
// buffers where a kernel's name operands.
struct Operation {
  std::optional<Task> task;
  std::vector<Stage> stages;
  Extent extent;
  std::string source;

  bool batched() const { return !extent.is_static(); }
  std::vector<BufferUse> uses() const;
};

struct Conflict {
  int earlier;
  int buffer;
};

// Takes operations or tasks in order, and numbers them from 0.
class UseHistory {
 public:
  explicit UseHistory(size_t buffers) : writer_(buffers, -1), readers_(buffers) {}

  // Gives the earlier ones that write what this one uses, or read what it writes.
  std::vector<Conflict> add(const std::vector<BufferUse>& uses);
  // The latest, or -1.
  int writer_of(int buffer) const { return writer_[buffer]; }

 private:
  int added_ = 0;
  std::vector<int> writer_;
  std::vector<std::vector<int>> readers_;
};

struct Lowered {
  std::vector<BufferInfo> buffers;
  // Every read of a state comes before its write.
  std::vector<Operation> operations;
  // Its operand is the buffer that spans the whole batch.
  BatchAccess batch;
  // Everything but the instructions and the arena.
  Plan plan;

  // Where the batch has the live count of an extent that is not static.
  int64_t live_at(Extent extent) const {
    return extent.is_rows() ? offsetof(Votes, rows) : plan.lists.at(extent.list()).count_at;
  }
};

Lowered lower(const Graph& graph, const CompileOptions& options);
// `consumer` with every load of the producer's buffer replaced by the producer's expression, if
// their loops allow it.
std::optional<Stage> substitute(Stage consumer, Stage producer);
// Computes values where they are used, when that adds no work or saves more than it adds.
void inline_stages(Lowered& lowered, const CompileOptions& options);
// Has later launches compute a value again, where that costs less than to store and load it.
// Returns whether it changed anything.
bool recompute_stages(Lowered& lowered, DeviceKind device);
// Where rows are copied only to be padded, computes them in the padded buffer, and reads them
// there.
void pad_in_place(Lowered& lowered);
// Whether each row of the stage touches only the same row of the buffer.
bool stays_in_row(const Stage& stage, const Access& access, const BufferInfo& buffer);

// A level for each operation. Stages of one level can share a launch, since a stage that reads
// another's result reads only its own tile of it. Every other dependency is at a lower level.
std::vector<int> assign_levels(const Lowered& lowered);

// Joins stages of one group that cover the same points into stages with several results, so that
// values pass between them in registers.
std::vector<Stage> merge_stages(std::vector<Stage> stages);

// Joins stages into as few launches as their dependencies allow, in a valid order.
std::vector<Task> form_kernels(Lowered& lowered, const CompileOptions& options);

}  // namespace lockstep
