// Trades memory traffic for arithmetic. Most of what it finds is kept for the backward pass, such
// as an activation in f32 whose input is stored anyway, in 16 bits.
#include <algorithm>
#include <map>
#include <set>

#include "compiler/lower/lowered.h"

namespace lockstep {
namespace {

// Loads that compute cost as much as this many operations.
constexpr int kOperationsInRandom = 12;
constexpr int kOperationsInGather = 4;

class Recomputer {
 public:
  Recomputer(Lowered& lowered, DeviceKind device)
      : lowered_(lowered),
        bytes_an_operation_(device == DeviceKind::kCuda ? 0.25 : 2),
        levels_(assign_levels(lowered)),
        uses_(lowered.buffers.size()) {
    for (size_t turn = 0; turn < levels_.size(); ++turn) note_uses(turn);
  }

  bool run() {
    bool changed = false;
    for (size_t turn = 0; turn < levels_.size(); ++turn) {
      const Operation& operation = lowered_.operations[turn];
      if (!is_elementwise(operation)) continue;
      const int buffer = operation.stages[0].stores[0].at.operand;
      const Stage recipe = from_stored_values(operation.stages[0]);
      if (is_stored(buffer)) changed |= recompute_if_cheaper(recipe, turn);
      if (!is_stored(buffer)) recipes_.emplace(buffer, recipe);
    }
    return changed;
  }

 private:
  // Places among the operations.
  struct Uses {
    std::set<size_t> readers;
    std::set<size_t> writers;
  };

  void note_uses(size_t turn) {
    for (const BufferUse& use : lowered_.operations[turn].uses()) {
      if (use.reads) uses_[use.buffer].readers.insert(turn);
      if (use.writes) uses_[use.buffer].writers.insert(turn);
    }
  }

  bool is_elementwise(const Operation& operation) const {
    if (!operation.batched() || operation.stages.size() != 1) return false;
    const Stage& stage = operation.stages[0];
    const BufferInfo& result = lowered_.buffers[stage.stores[0].at.operand];
    return !stage.reduces() && result.in_arena() && result.dtype == DType::kF32 &&
           std::ranges::count(stage.loads, Load::Kind::kLookup, &Load::kind) == 0;
  }

  bool is_stored(int buffer) const {
    const auto& [readers, writers] = uses_[buffer];
    if (!lowered_.buffers[buffer].in_arena() || writers.size() != 1) return true;
    const size_t writer = *writers.begin();
    return std::ranges::any_of(readers,
                               [&](size_t turn) { return levels_[turn] > levels_[writer]; });
  }

  bool is_read_at(int buffer, int level) const {
    return std::ranges::any_of(uses_[buffer].readers, [&](size_t turn) {
      return levels_[turn] == level && !lowered_.operations[turn].task;
    });
  }

  Stage from_stored_values(const Stage& stage) const {
    Stage whole = stage;
    for (const Load& load : stage.loads) {
      const auto found = recipes_.find(load.at.operand);
      if (found == recipes_.end() || is_stored(found->first)) continue;
      if (std::optional<Stage> next = substitute(whole, found->second)) whole = std::move(*next);
    }
    return whole;
  }

  double bytes_of(int buffer, int64_t most_elements) const {
    const BufferInfo& info = lowered_.buffers[buffer];
    return static_cast<double>(std::min(info.elements, most_elements) * size_of(info.dtype));
  }

  static std::set<int> sources_of(const Stage& stage) {
    std::set<int> buffers;
    for (const Load& load : stage.loads) buffers.insert(load.at.operand);
    buffers.erase(-1);
    return buffers;
  }

  // In bytes. `points` has, for each level, how many times it reads an element of the value.
  double saving(const Stage& recipe, const std::map<int, int64_t>& points) const {
    const int buffer = recipe.stores[0].at.operand;
    const int64_t elements = element_count(recipe.dims);
    const int64_t operations =
        recipe.expr.operation_count() +
        kOperationsInRandom * std::ranges::count(recipe.loads, Load::Kind::kRandom, &Load::kind) +
        kOperationsInGather * std::ranges::count(recipe.loads, Load::Kind::kGather, &Load::kind);
    double saved = bytes_of(buffer, elements);
    for (const int source : sources_of(recipe)) {
      if (!is_stored(source)) saved -= bytes_of(source, INT64_MAX);
    }
    for (const auto& [level, count] : points) {
      saved +=
          bytes_of(buffer, count) - bytes_an_operation_ * static_cast<double>(operations * count);
      for (const int source : sources_of(recipe)) {
        if (!is_read_at(source, level)) saved -= bytes_of(source, std::min(count, elements));
      }
    }
    return saved;
  }

  bool is_unchanged(const Stage& recipe, size_t from, size_t until) const {
    return std::ranges::none_of(sources_of(recipe), [&](int source) {
      const auto next = uses_[source].writers.upper_bound(from);
      return next != uses_[source].writers.end() && *next <= until;
    });
  }

  // For all later launches or for none, since the value is stored if one of them loads it.
  bool recompute_if_cheaper(const Stage& recipe, size_t own) {
    const int buffer = recipe.stores[0].at.operand;
    std::map<size_t, std::vector<Stage>> changed;
    std::map<int, int64_t> points;
    for (const size_t turn : uses_[buffer].readers) {
      const Operation& reader = lowered_.operations[turn];
      if (levels_[turn] == levels_[own]) continue;
      if (reader.task || reader.extent != lowered_.operations[own].extent ||
          !is_unchanged(recipe, own, turn)) {
        return false;
      }
      for (const Stage& stage : reader.stages) {
        if (!sources_of(stage).contains(buffer)) {
          changed[turn].push_back(stage);
          continue;
        }
        std::optional<Stage> whole = substitute(stage, recipe);
        if (!whole || stage.arithmetic != recipe.arithmetic || stage.tensor_cores) return false;
        changed[turn].push_back(std::move(*whole));
        // Stages of one launch merge, and then compute it once.
        int64_t& count = points[levels_[turn]];
        count = std::max(std::min(count + element_count(stage.dims), element_count(recipe.dims)),
                         std::max(count, element_count(stage.dims)));
      }
    }
    if (saving(recipe, points) <= 0) return false;
    for (auto& [turn, stages] : changed) {
      lowered_.operations[turn].stages = std::move(stages);
      uses_[buffer].readers.erase(turn);
      note_uses(turn);
    }
    return true;
  }

  Lowered& lowered_;
  double bytes_an_operation_;
  std::vector<int> levels_;
  std::vector<Uses> uses_;
  // For each value that is not stored, its stage, in terms of those that are.
  std::map<int, Stage> recipes_;
};

}  // namespace

bool recompute_stages(Lowered& lowered, DeviceKind device) {
  return Recomputer(lowered, device).run();
}

}  // namespace lockstep
