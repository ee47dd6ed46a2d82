#include "core/stage.h"

#include <algorithm>

namespace lockstep {

bool Stage::reduces() const {
  return std::any_of(stores.begin(), stores.end(), [](const Store& s) { return s.reduces; });
}

int64_t Stage::reduced_in_row() const {
  int64_t count = 1;
  for (int axis = 1; axis < rank(); ++axis) count *= reduced[axis] ? dims[axis] : 1;
  return count;
}

int64_t Stage::kept_in_row() const { return element_count(dims) / dims[0] / reduced_in_row(); }

int64_t LoopGroup::scratch_row_bytes() const {
  int64_t bytes = 0;
  for (const Scratch& value : scratch) bytes += value.row_bytes();
  return bytes;
}

void Stage::prune() {
  std::vector<int> used;
  expr = expr.pruned(used);
  std::vector<Load> kept;
  kept.reserve(used.size());
  for (int load : used) kept.push_back(loads[load]);
  loads = std::move(kept);
}

void Stage::erase_axis(int axis) {
  dims.erase(dims.begin() + axis);
  reduced.erase(reduced.begin() + axis);
  for_each_access([&](Access& at) { at.strides.erase(at.strides.begin() + axis); });
}

void Stage::split_axis(int axis, int64_t inner) {
  dims.insert(dims.begin() + axis, dims[axis] / inner);
  dims[axis + 1] = inner;
  reduced.insert(reduced.begin() + axis, reduced[axis]);
  for_each_access(
      [&](Access& at) { at.strides.insert(at.strides.begin() + axis, at.strides[axis] * inner); });
}

void Stage::coalesce(int first) {
  for (int axis = rank() - 2; axis >= first; --axis) {
    bool joins = reduced[axis] == reduced[axis + 1];
    for_each_access([&](const Access& at) {
      joins = joins && at.strides[axis] == at.strides[axis + 1] * dims[axis + 1];
    });
    if (!joins) continue;
    dims[axis + 1] *= dims[axis];
    erase_axis(axis);
  }
}

}  // namespace lockstep
