// Loop nests: what every primitive but matmuls, sorts and collectives becomes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/expr.h"
#include "core/primitives.h"
#include "core/tensor_type.h"

namespace lockstep {

// The element at offset + sum(strides[axis] * coordinate[axis]).
struct Access {
  int operand = -1;
  int64_t offset = 0;
  Dims strides;
  // `operand` numbers the group's scratch, and coordinate 0 counts from the tile's first row.
  bool scratch = false;

  bool operator==(const Access&) const = default;
};

struct Load {
  enum class Kind : uint8_t {
    kMemory,
    kIndex,   // the index itself
    kRandom,  // of the seed, the index, and the operand, a step counter, if there is one
    kLookup,  // that element of [rows, bags, width], pooled from the operand, a table
    kGather,  // that element of [rows, width], whose rows are those of the operand that `ids` lists
  };
  Kind kind = Kind::kMemory;
  Access at;
  uint64_t seed = 0;
  std::vector<BagSource> bags;
  // Of the rows that it reads by id or by index; otherwise 0.
  int64_t width = 0;
  // An operand, or -1. For kLookup it holds the ids in the batch's place, as RowEntriesKernel::ids
  // does. Otherwise it has a u32 for each row, which stands in for the row's number.
  int ids = -1;

  bool operator==(const Load&) const = default;
};

struct Store {
  Access at;
  // Combines over the stage's reduced axes. If axis 0 is one of them, each tile stores a partial
  // result, and the tile's number is its coordinate 0.
  bool reduces = false;

  bool operator==(const Store&) const = default;
};

// At each point of `dims`: loads, evaluates `expr`, and stores each result.
struct Stage {
  Dims dims;
  std::vector<bool> reduced;
  Reduction reduction = Reduction::kSum;
  // f32, f64 or i64.
  DType arithmetic = DType::kF32;
  // A matmul that may round its operands to TF32.
  bool tensor_cores = false;
  std::vector<Load> loads;
  Expr expr;
  std::vector<Store> stores;

  int rank() const { return static_cast<int>(dims.size()); }
  bool reduces() const;
  // The product of the reduced dims, or of the others, leaving axis 0 out.
  int64_t reduced_in_row() const;
  int64_t kept_in_row() const;

  template <typename Visit>
  void for_each_access(const Visit& visit) {
    for (Load& load : loads) visit(load.at);
    for (Store& store : stores) visit(store.at);
  }

  template <typename Holds>
  bool any_access(const Holds& holds) const {
    return std::ranges::any_of(loads, holds, &Load::at) ||
           std::ranges::any_of(stores, holds, &Store::at);
  }
  // Removes the loads and terms that no store needs.
  void prune();
  void erase_axis(int axis);
  // Splits `axis` in two, the inner of size `inner`.
  void split_axis(int axis, int64_t inner);
  // Joins neighbouring axes, from `first` on, that every access walks as one.
  void coalesce(int first);

  bool operator==(const Stage&) const = default;
};

// A value that lives only as long as its tile.
struct Scratch {
  DType dtype = DType::kF32;
  int64_t row_elements = 0;

  int64_t row_bytes() const { return row_elements * size_of(dtype); }
};

// Stages that share axis 0, run in order on one tile of rows at a time. Tiles are independent.
struct LoopGroup {
  int64_t rows = 0;
  int64_t tile_rows = 1;
  // Unless the rows are static: where the batch has their live count, an i64. Rows past it are not
  // loaded, add nothing to sums, and are stored as zeros.
  std::optional<int64_t> live_at;
  std::vector<Scratch> scratch;
  std::vector<Stage> stages;

  int64_t tiles() const { return ceil_div(rows, tile_rows); }
  int64_t scratch_row_bytes() const;
};

}  // namespace lockstep
