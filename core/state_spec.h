#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/tensor_type.h"

namespace lockstep {

// A tensor's first value. Random ones depend on the job's seed, the tensor's name and the
// element's index alone, so every rank and device draws the same.
struct Initializer {
  enum class Kind : uint8_t {
    kConstant,         // a
    kUniform,          // between a and b
    kNormal,           // mean a, standard deviation b
    kTruncatedNormal,  // the same, within two standard deviations
  };
  Kind kind = Kind::kConstant;
  double a = 0;
  double b = 0;

  bool operator==(const Initializer&) const = default;
};

enum class StateRole : uint8_t {
  kParameter,  // part of the model: weights, tables and statistics that prediction needs
  kOptimizer,
  kMetric,
  kControl,  // the latch, the step counter and the loss scale
  kTable,    // how a plan reaches a managed table, which owns the memory
};

// i64: the steps committed so far.
inline constexpr const char* kStepState = "lockstep/step";
// f32: while it is not 0, steps do nothing.
inline constexpr const char* kLatchState = "lockstep/latch";

// f32: multiplies the learning rates. The host lowers it between steps.
inline constexpr const char* kRateFactorState = "lockstep/rate_factor";

// A named run of rows in a table that stacks several logical ones.
struct StatePart {
  std::string name;
  int64_t rows = 0;

  bool operator==(const StatePart&) const = default;
};

// A sharded tensor is flattened, padded and cut into equal runs. This rank keeps one run.
struct StateShard {
  TensorType whole;
  int rank = 0;

  bool operator==(const StateShard&) const = default;
};

// A tensor that outlives the step.
struct StateSpec {
  std::string name;
  TensorType type;
  StateRole role = StateRole::kParameter;
  Initializer initializer;
  // When given, the tensor is saved as these, in order.
  std::vector<StatePart> parts;
  // When given, `type` is that of this rank's run.
  std::optional<StateShard> shard;
  // In pinned host memory, which only copies touch.
  bool offloaded = false;
  // When given, the tensor is these states laid end to end, so that one copy moves them all.
  std::vector<StateSpec> members;
  // Of a table: this many leading columns count shows and clicks, so their gradient is just added.
  int counted_columns = 0;
  // Of a table that grows: training neither adds keys to it nor evicts any.
  bool frozen = false;
  // Of a constant, which has these values in place of the initializer's.
  std::shared_ptr<const HostTensor> values;

  bool operator==(const StateSpec&) const = default;
};

}  // namespace lockstep
