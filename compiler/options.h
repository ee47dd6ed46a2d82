#pragma once

#include <optional>
#include <vector>

#include "core/batch.h"
#include "core/batch_lists.h"
#include "core/tables.h"
#include "core/target.h"

namespace lockstep {

enum class Precision : uint8_t { kFp32, kTf32, kBf16, kFp16 };
enum class EndOfData : uint8_t { kAllDone, kFirstDone };
enum class Sharding : uint8_t { kNone, kOptimizer, kParameters };

// Under FP16. The scale halves after an overflow, and doubles after `growth_steps` without one.
struct LossScaling {
  double initial = 32768;
  int64_t growth_steps = 1000;
};

struct Offload {
  bool optimizer = false;
  bool parameters = false;
  // Smaller optimizer states are copied together, about this much at a time.
  int64_t gather_bytes = 16 << 20;
};

// A plain description of where the step runs, so that any rank's plan can be made anywhere.
struct CompileOptions {
  DeviceKind device = DeviceKind::kCpu;
  int rank = 0;
  int ranks = 1;
  int64_t row_capacity = 1;
  int64_t ragged_id_capacity = 0;
  ListSizes lists;
  // Where this rank's rows begin in a full batch of all ranks.
  int64_t first_row = 0;
  uint64_t seed = 0;
  Precision precision = Precision::kFp32;
  EndOfData end_of_data = EndOfData::kAllDone;
  int64_t bucket_bytes = 1 << 20;
  // Streams for work that can run beside the main one.
  int side_streams = 0;
  bool fuse = true;

  Sharding sharding = Sharding::kNone;
  bool fuse_broadcasts = true;
  Offload offload;
  LossScaling loss_scaling;
  // Buckets take turns on this many rings.
  int rings = 1;
  // For each rank, its host's number. When given, sums go within hosts and then between them.
  std::vector<int> hosts;
  int micro_batches = 1;
  // Orders the step for memory rather than for few launches.
  bool save_memory = false;
  // Each step routes the next one's keys. An executor then needs a batch one step earlier.
  bool looks_ahead = false;
  TableOptions tables;
  // Where the graph's rows are, if they are part of a larger batch.
  std::optional<BatchLayout> batch_layout;
};

inline bool shards_states(const CompileOptions& options) {
  return options.sharding != Sharding::kNone && options.ranks > 1;
}

inline bool uses_tensor_cores(const CompileOptions& options) {
  return options.device == DeviceKind::kCuda && options.precision != Precision::kFp32;
}

inline uint64_t random_seed(uint64_t salt, uint64_t seed) {
  return salt + seed * 0x9E3779B97F4A7C15;
}

}  // namespace lockstep
