#include "devices/cpu/kernels/chunks.h"

#include "devices/cpu/kernels/workspace.h"

namespace lockstep::cpu {
namespace {

// Of the widest vector, whichever is in use.
constexpr int64_t kLanes = 16;

}  // namespace

ChunkWalk::ChunkWalk(const Stage& stage, int64_t tile_rows) {
  for (const Load& load : stage.loads) starts_.push_back(load.at.offset);
  for (const Store& store : stage.stores) starts_.push_back(store.at.offset);
  for (int i = 0; i < stage.rank(); ++i) {
    Axis& axis = axes_.emplace_back();
    axis.size = i == 0 ? std::min(tile_rows, stage.dims[0]) : stage.dims[i];
    axis.per_row = i == 0 ? 1 : 0;
    axis.reduced = stage.reduced[i];
    for (const Load& load : stage.loads) axis.strides.push_back(load.at.strides[i]);
    for (const Store& store : stage.stores) {
      axis.strides.push_back(store.reduces && axis.reduced ? 0 : store.at.strides[i]);
    }
  }
  join_axes();
  choose_inner_axis(stage);
  while (axes_.size() < 3) {
    axes_.emplace(axes_.begin())->strides.resize(starts_.size());
  }
  size_chunks();
  const auto box = axes_.end() - 3;
  for (size_t i = 0; i < starts_.size(); ++i) {
    strides_.push_back({box[0].strides[i], box[1].strides[i], box[2].strides[i]});
  }
}

void ChunkWalk::join_axes() {
  for (size_t i = axes_.size() - 1; i > 0; --i) {
    Axis& outer = axes_[i - 1];
    const Axis& inner = axes_[i];
    if (outer.reduced != inner.reduced ||
        !std::ranges::equal(outer.strides, inner.strides,
                            [&](int64_t a, int64_t b) { return a == b * inner.size; })) {
      continue;
    }
    outer.size *= inner.size;
    outer.per_row *= inner.size;
    outer.strides = inner.strides;
    axes_.erase(axes_.begin() + static_cast<int>(i));
  }
}

void ChunkWalk::choose_inner_axis(const Stage& stage) {
  double reduced_points = 1;
  for (const Axis& axis : axes_)
    reduced_points *= axis.reduced ? static_cast<double>(axis.size) : 1;
  // Roughly, cycles for each point.
  const auto cost = [&](const Axis& axis) {
    const double per_run = 2 / static_cast<double>(axis.size);
    const double by_vectors = static_cast<double>(ceil_div(axis.size, kLanes)) * per_run / 2;
    double total = 0;
    for (size_t i = 0; i < starts_.size(); ++i) {
      const double moving =
          per_run + (axis.strides[i] == 0 || axis.strides[i] == 1 ? by_vectors : 1);
      if (i < stage.loads.size() || !stage.stores[i - stage.loads.size()].reduces) {
        total += moving;
      } else {
        total += by_vectors + (axis.reduced ? 4 * per_run : moving / reduced_points);
      }
    }
    return total;
  };
  // Another order visits memory less tidily, so it must be clearly better.
  constexpr double kMargin = 1.5;
  const auto best = std::ranges::min_element(axes_, {}, cost);
  if (cost(*best) * kMargin < cost(axes_.back())) std::rotate(best, best + 1, axes_.end());
}

void ChunkWalk::size_chunks() {
  int64_t room = kMostPoints;
  for (auto axis = axes_.rbegin(); axis != axes_.rbegin() + 3; ++axis) {
    axis->extent = std::clamp<int64_t>(axis->size, 1, room);
    room /= axis->extent;
  }
}

int64_t ChunkWalk::most_points() const {
  int64_t points = 1;
  for (const Axis& axis : axes_) points *= axis.extent;
  return points;
}

int64_t* ChunkWalk::offset_memory() const {
  thread_local Workspace memory;
  return memory.reserve<int64_t>((std::ssize(axes_) + 1) * std::ssize(strides_));
}

}  // namespace lockstep::cpu
