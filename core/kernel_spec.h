// What a device is asked to compile. Operands are numbered, and bound to memory later.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "core/batch.h"
#include "core/stage.h"

namespace lockstep {

struct Operand {
  DType dtype = DType::kF32;
  int64_t elements = 0;
  bool reads = false;
  bool writes = false;
};

// Independent groups in one launch.
struct LoopsKernel {
  std::vector<LoopGroup> groups;
};

// Operands: a, b, the result [m, n], and a bias [n] of the result's dtype if `bias`.
struct MatmulKernel {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  bool bias = false;
  bool relu = false;
  bool allow_tf32 = false;
};

// An entry says which gradient row belongs to which table row: (table row << 32) | gradient row.
inline constexpr uint64_t kEmptyEntry = ~uint64_t{0};

// Operands: the entries, then the batch. Those of one-id bags come first, by row and then by bag,
// and then one for each ragged id. Entries with no id are empty.
struct RowEntriesKernel {
  std::vector<BagSource> bags;
  // The gradient row of this rank's first bag.
  int64_t first_gradient_row = 0;
};

// Operands: entries; the same, stably sorted by table row; u32 runs. runs[0] counts the bounds that
// follow it: where each table row's entries begin, and where the last one's end.
struct SortEntriesKernel {
  int row_bits = 32;
};

// Sums each run's gradient rows in a fixed order, and applies `rule` as primitive::UpdateRows says.
// Operands: sorted entries, runs, the gradient, states, scalars.
struct UpdateRowsKernel {
  static constexpr int kEntries = 0;
  static constexpr int kRuns = 1;
  static constexpr int kGradient = 2;
  static constexpr int kFirstState = 3;

  int64_t width = 0;
  int states = 0;
  Expr rule;
  bool gated = false;
  // Fills the states with zeros first.
  bool clears = false;
};

// How a kernel finds its way in the packed batch.
struct BatchAccess {
  // -1 if the kernel does not read the batch.
  int operand = -1;
  BatchLayout layout;
  int id_columns = 0;
  int ragged_slots = 0;
};

using KernelBody =
    std::variant<LoopsKernel, MatmulKernel, RowEntriesKernel, SortEntriesKernel, UpdateRowsKernel>;

struct KernelSpec {
  KernelBody body;
  std::vector<Operand> operands;
  BatchAccess batch;
};

}  // namespace lockstep
