// One rank's compiled step: what runs on which stream, over which bytes, after what.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "core/collective.h"
#include "core/kernel_spec.h"
#include "core/state_spec.h"
#include "core/tables.h"

namespace lockstep {

// An instruction that uses kNextBatch works for the next step, whose kBatch that is.
enum class Space : uint8_t { kArena, kBatch, kNextBatch, kOutput, kState };

struct Range {
  Space space = Space::kArena;
  // For kState, an index into Plan::states.
  int state = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Use {
  Range range;
  bool writes = false;
};

// Operands: from, to.
struct Copy {
  enum class Direction : uint8_t { kWithinDevice, kToDevice, kToHost };
  Direction direction = Direction::kWithinDevice;
  int64_t bytes = 0;
  // Into the second operand.
  int64_t to_offset = 0;
};

using Work = std::variant<KernelSpec, Collective, Copy>;

struct Instruction {
  Work work;
  std::vector<Use> operands;
  int stream = 0;
  // Earlier instructions on other streams that must finish first.
  std::vector<int> waits;
  // The layers or imported ops that it came from.
  std::string source;

  bool works_ahead() const {
    return std::ranges::any_of(operands,
                               [](const Use& use) { return use.range.space == Space::kNextBatch; });
  }
};

struct PlanOutput {
  std::string name;
  TensorType type;
  int64_t offset = 0;
};

// Every training and evaluation plan has these outputs.
inline constexpr const char* kVotesOutput = "votes";          // Votes, summed over all ranks
inline constexpr const char* kCommittedOutput = "committed";  // f32: 1 if the step took effect
// f32, if a table can need the host: above 0 if this step did not commit for that reason.
inline constexpr const char* kTableTroubleOutput = "table trouble";
// f32, if the program can skip its updates: 1 if this step did.
inline constexpr const char* kSkippedOutput = "skipped";

// Rows of the batch that are run on their own. Kernels find the number of live ones at `header`.
struct MicroBatch {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t header = 0;
};

struct Plan {
  // All streams fork from the main one when a step starts, and join it when the step ends.
  static constexpr int kMainStream = 0;
  static constexpr int kCommunicationStream = 1;

  // In launch order.
  std::vector<Instruction> instructions;
  int streams = 2;
  // The names of the last streams, which serve further rings and copies.
  std::vector<std::string> named_streams;
  std::vector<StateSpec> states;
  std::vector<PlanOutput> outputs;
  BatchLayout batch_layout;
  int64_t ragged_id_capacity = 0;
  std::vector<ListLayout> lists;
  int64_t arena_bytes = 0;
  int64_t output_bytes = 0;
  // Their headers take the first `batch_offset` bytes of Space::kBatch.
  std::vector<MicroBatch> micro_batches;
  int64_t batch_offset = 0;
  // The program brings its own collectives, so each rank's states may differ from the others'.
  bool for_one_rank = false;

  std::vector<TableLayout> tables;
  // What the step before works out from a batch lies after it, up to here. 0 if there is nothing.
  int64_t prepared_end = 0;

  bool looks_ahead() const { return prepared_end > 0; }
  // What is uploaded.
  int64_t batch_bytes() const {
    return lists.empty() ? batch_offset + batch_layout.bytes(ragged_id_capacity) : lists.back().end;
  }
  int64_t batch_space_bytes() const { return std::max(batch_bytes(), prepared_end); }
  const PlanOutput& output(const std::string& name) const;
  // Equal on ranks whose collectives match in kind, size, ring and order.
  uint64_t collective_hash() const;
};

// Throws a bug unless every range is in bounds and aligned, arena bytes are written before they are
// read, and streams and waits order every two instructions whose uses conflict.
void verify(const Plan& plan);

}  // namespace lockstep
