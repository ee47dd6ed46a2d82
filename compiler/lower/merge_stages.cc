#include <algorithm>
#include <optional>

#include "compiler/lower/lowered.h"

namespace lockstep {
namespace {

// More than this would spill registers.
constexpr size_t kMaxAccesses = 24;

// Splits axes of `stage` until it has `dims`.
bool refine(Stage& stage, const Dims& dims) {
  for (int axis = 1; axis < stage.rank() && axis < std::ssize(dims); ++axis) {
    if (stage.dims[axis] == dims[axis]) continue;
    if (stage.dims[axis] % dims[axis] != 0) return false;
    stage.split_axis(axis, stage.dims[axis] / dims[axis]);
  }
  return stage.dims == dims;
}

bool loads_what_stores(const Stage& reader, const Stage& writer) {
  for (const Load& load : reader.loads) {
    for (const Store& store : writer.stores) {
      if (load.at.operand == store.at.operand) return true;
    }
  }
  return false;
}

bool shares_a_load(const Stage& a, const Stage& b) {
  const auto operand = [](const Load& load) { return load.at.operand; };
  return std::ranges::find_first_of(a.loads, b.loads, {}, operand, operand) != a.loads.end();
}

// Whether what one stores and the other loads is always the same point's element.
bool meet_pointwise(const Stage& reader, const Stage& writer) {
  for (const Load& load : reader.loads) {
    for (const Store& store : writer.stores) {
      if (load.at.operand == store.at.operand && (store.reduces || load.at != store.at)) {
        return false;
      }
    }
  }
  return true;
}

std::optional<Stage> merged(Stage first, Stage second) {
  if (!(first.rank() > second.rank() ? refine(second, first.dims) : refine(first, second.dims))) {
    return std::nullopt;
  }
  const bool reductions_agree =
      !first.reduces() || !second.reduces() ||
      (first.reduced == second.reduced && first.reduction == second.reduction);
  if (!reductions_agree || !meet_pointwise(second, first) || !meet_pointwise(first, second)) {
    return std::nullopt;
  }
  if (second.reduces()) {
    first.reduced = second.reduced;
    first.reduction = second.reduction;
  }
  std::vector<int> arguments;
  for (const Load& load : second.loads) {
    const auto stored = std::find_if(first.stores.begin(), first.stores.end(),
                                     [&](const Store& store) { return store.at == load.at; });
    if (stored != first.stores.end()) {
      arguments.push_back(first.expr.results[stored - first.stores.begin()]);
      continue;
    }
    arguments.push_back(first.expr.argument(find_or_append(first.loads, load)));
  }
  for (int result : first.expr.call(second.expr, arguments)) first.expr.results.push_back(result);
  first.stores.insert(first.stores.end(), second.stores.begin(), second.stores.end());
  if (first.loads.size() + first.stores.size() > kMaxAccesses) return std::nullopt;
  return first;
}

// Tries each earlier stage that `stage` may be moved up to, the nearest first.
bool merge_into(std::vector<Stage>& earlier, const Stage& stage) {
  for (auto host = earlier.rbegin(); host != earlier.rend(); ++host) {
    const bool ordered = loads_what_stores(stage, *host) || loads_what_stores(*host, stage);
    if (host->arithmetic == stage.arithmetic &&
        element_count(host->dims) == element_count(stage.dims) &&
        (ordered || shares_a_load(*host, stage))) {
      if (std::optional<Stage> both = merged(*host, stage)) {
        *host = std::move(*both);
        return true;
      }
    }
    if (ordered) break;
  }
  return false;
}

}  // namespace

std::vector<Stage> merge_stages(std::vector<Stage> stages) {
  std::vector<Stage> result;
  for (Stage& stage : stages) {
    // Axis 0 of one row has any stride, so equal accesses must be made to look equal.
    if (stage.dims[0] == 1) stage.for_each_access([](Access& at) { at.strides[0] = 0; });
    if (!merge_into(result, stage)) result.push_back(std::move(stage));
  }
  return result;
}

}  // namespace lockstep
