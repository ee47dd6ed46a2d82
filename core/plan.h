// One rank's compiled step: what runs on which stream, over which bytes, after what.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "core/kernel_spec.h"
#include "core/state_spec.h"

namespace lockstep {

enum class Space : uint8_t { kArena, kBatch, kOutput, kState };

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
struct Collective {
  enum class Kind : uint8_t { kAllReduce, kAllGather };
  Kind kind = Kind::kAllReduce;
  DType dtype = DType::kF32;
  // Elements that each rank gives.
  int64_t count = 0;
};

using Work = std::variant<KernelSpec, Collective>;

struct Instruction {
  Work work;
  std::vector<Use> operands;
  int stream = 0;
  // Earlier instructions on other streams that must finish first.
  std::vector<int> waits;
  // The layers or imported ops that it came from.
  std::string source;
};

struct PlanOutput {
  std::string name;
  TensorType type;
  int64_t offset = 0;
};

// Every training and evaluation plan has these outputs.
inline constexpr const char* kVotesOutput = "votes";          // Votes, summed over all ranks
inline constexpr const char* kCommittedOutput = "committed";  // f32: 1 if the step took effect

struct Plan {
  // All streams fork from the main one when a step starts, and join it when the step ends.
  static constexpr int kMainStream = 0;
  static constexpr int kCommunicationStream = 1;

  // In launch order.
  std::vector<Instruction> instructions;
  int streams = 2;
  std::vector<StateSpec> states;
  std::vector<PlanOutput> outputs;
  BatchLayout batch_layout;
  int64_t ragged_id_capacity = 0;
  int64_t arena_bytes = 0;
  int64_t output_bytes = 0;

  int64_t batch_bytes() const { return batch_layout.bytes(ragged_id_capacity); }
  const PlanOutput& output(const std::string& name) const;
  // Equal on ranks whose collectives match in kind, size and order.
  uint64_t collective_hash() const;
};

// Throws a bug unless every range is in bounds and aligned, arena bytes are written before they are
// read, and streams and waits order every two instructions whose uses conflict.
void verify(const Plan& plan);

}  // namespace lockstep
