// The order in which a CPU visits a stage's points: in chunks, each a box of at most three axes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/stage.h"
#include "devices/cpu/kernels/simd.h"

namespace lockstep::cpu {

struct Chunk {
  Box size;
  // Of its first point, for each load and then each store.
  const int64_t* offsets;
  // No earlier chunk has added to its results.
  bool opens;

  int64_t points() const { return size.outer * size.middle * size.inner; }
};

// Puts last the axis that suits vectors best, and joins axes where it can. That sets the order of
// sums, so it depends on the stage and the tile's size alone.
class ChunkWalk {
 public:
  static constexpr int64_t kMostPoints = 1024;

  ChunkWalk(const Stage& stage, int64_t tile_rows);

  // Along a chunk's axes. Those of a reducing store are 0 on exactly the reduced ones.
  const Box& strides(size_t access) const { return strides_[access]; }
  int64_t most_points() const;

  // Rows and offsets count from the tile's first row.
  template <typename Visit>
  void for_each(int64_t begin_row, int64_t end_row, const Visit& visit) const {
    if (begin_row >= end_row) return;
    int64_t* offsets = offset_memory();
    Chunk chunk{.offsets = offsets + axes_.size() * strides_.size()};
    walk(0, {begin_row, end_row}, starts_.data(), offsets + strides_.size(), true, chunk, visit);
  }

 private:
  struct Axis {
    // For the axis of rows, in a whole tile.
    int64_t size = 1;
    // Points in each of the tile's rows; 0 on other axes.
    int64_t per_row = 0;
    bool reduced = false;
    std::vector<int64_t> strides;
    // Of a chunk.
    int64_t extent = 1;
  };
  struct Rows {
    int64_t begin;
    int64_t end;
  };

  void choose_inner_axis(const Stage& stage);
  void join_axes();
  void size_chunks();
  int64_t* offset_memory() const;

  template <typename Visit>
  void walk(size_t level, Rows rows, const int64_t* outer_offsets, int64_t* offsets, bool opens,
            Chunk& chunk, const Visit& visit) const {
    const Axis& axis = axes_[level];
    const size_t accesses = strides_.size();
    const size_t left = axes_.size() - level;
    const int64_t begin = rows.begin * axis.per_row;
    const int64_t end = axis.per_row > 0 ? rows.end * axis.per_row : axis.size;
    for (int64_t at = begin; at < end; at += axis.extent) {
      for (size_t i = 0; i < accesses; ++i) offsets[i] = outer_offsets[i] + at * axis.strides[i];
      const int64_t size = std::min(axis.extent, end - at);
      const bool first = opens && (!axis.reduced || at == begin);
      if (left == 1) {
        chunk.size.inner = size;
        chunk.opens = first;
        visit(chunk);
        continue;
      }
      (left == 2 ? chunk.size.middle : chunk.size.outer) = size;
      walk(level + 1, rows, offsets, offsets + accesses, first, chunk, visit);
    }
  }

  // At least three.
  std::vector<Axis> axes_;
  std::vector<int64_t> starts_;
  std::vector<Box> strides_;
};

}  // namespace lockstep::cpu
