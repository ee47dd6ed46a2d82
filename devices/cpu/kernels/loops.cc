// Runs stages a tile at a time. A stage's points are walked as runs along its last axis; runs are
// packed into a chunk, which is gathered, evaluated and scattered.
#include <array>
#include <cstring>
#include <type_traits>

#include "devices/cpu/kernels/evaluator.h"
#include "devices/cpu/kernels/kernels.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kChunk = 512;

struct Tile {
  Operands operands;
  const BatchView& batch;
  Operands scratch;
  std::span<const Scratch> scratch_types;
  int64_t number;
  int64_t first_row;
  int64_t rows;
  int64_t live_rows;
};

// Consecutive points along the last axis.
struct Run {
  // In the tile.
  int64_t row;
  // Numbers the coordinates between axis 0 and the last.
  int64_t middle;
  int64_t begin;
  int64_t count;
};

// Where an access finds each run.
struct Walk {
  Walk(const Stage& stage, const Access& access) : step(access.strides.back()) {
    middle_offsets = {access.offset};
    for (int axis = 1; axis < stage.rank() - 1; ++axis) {
      std::vector<int64_t> finer;
      finer.reserve(middle_offsets.size() * stage.dims[axis]);
      for (int64_t offset : middle_offsets) {
        for (int64_t i = 0; i < stage.dims[axis]; ++i) {
          finer.push_back(offset + i * access.strides[axis]);
        }
      }
      middle_offsets = std::move(finer);
    }
    row_step = access.strides[0];
  }

  int64_t at(const Run& run) const {
    return run.row * row_step + middle_offsets[run.middle] + run.begin * step;
  }

  int64_t step;
  int64_t row_step;
  std::vector<int64_t> middle_offsets;
};

template <typename To, typename From>
LOCKSTEP_INLINE To convert(From value) {
  if constexpr (std::is_same_v<To, math::BFloat16>) {
    return To(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <typename To, typename From>
LOCKSTEP_INLINE void copy_run(To* __restrict to, int64_t to_step, const From* __restrict from,
                              int64_t from_step, int64_t count) {
  if (to_step == 1 && from_step == 1) {
    for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
  } else if (to_step == 1 && from_step == 0) {
    std::fill_n(to, count, convert<To>(*from));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = convert<To>(from[i * from_step]);
  }
}

template <typename T>
LOCKSTEP_INLINE T combine(Reduction reduction, T a, T b) {
  if (reduction == Reduction::kSum) return a + b;
  if (reduction == Reduction::kProduct) return a * b;
  return reduction == Reduction::kMax ? math::max(a, b) : math::min(a, b);
}

template <typename T>
T reduce_run(Reduction reduction, const T* values, int64_t count) {
  constexpr int kLanes = 8;
  T total = values[0];
  int64_t done = 1;
  if (reduction == Reduction::kSum && count >= 2 * kLanes) {
    std::array<T, kLanes> lanes{};
    for (done = 0; done + kLanes <= count; done += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += values[done + lane];
    }
    total = 0;
    for (T lane : lanes) total += lane;
  }
  for (; done < count; ++done) total = combine(reduction, total, values[done]);
  return total;
}

class StageRunner {
 public:
  virtual ~StageRunner() = default;
  virtual void run(const Tile& tile) = 0;
};

template <typename T>
class TypedStageRunner final : public StageRunner {
 public:
  TypedStageRunner(const Stage& stage, const KernelSpec& spec)
      : stage_(stage),
        spec_(spec),
        evaluator_(stage.expr, static_cast<int>(stage.loads.size()), kChunk) {
    for (const Load& load : stage.loads) load_walks_.emplace_back(stage, load.at);
    for (const Store& store : stage.stores) {
      store_walks_.emplace_back(stage, store.at);
      if (!is_per_tile(store)) continue;
      store_walks_.back().row_step = 0;
      if (stage.rank() == 1) store_walks_.back().step = 0;
    }
    Access reduced{.strides = Dims(stage.reduced.begin(), stage.reduced.end())};
    reduced_walk_ = std::make_unique<Walk>(stage, reduced);
    runs_.reserve(kChunk);
  }

  void run(const Tile& tile) override {
    for_each_chunk(0, tile.live_rows, [&](int64_t points) {
      for (size_t i = 0; i < stage_.loads.size(); ++i) load(tile, i);
      evaluator_.run(points);
      for (size_t i = 0; i < stage_.stores.size(); ++i) {
        store(tile, i, evaluator_.result(i), stage_.stores[i].reduces);
      }
    });
    for_each_chunk(tile.live_rows, tile.rows, [&](int64_t) {
      static constexpr std::array<T, kChunk> kZeros{};
      for (size_t i = 0; i < stage_.stores.size(); ++i) {
        if (tile.live_rows > 0 && is_per_tile(stage_.stores[i])) continue;
        store(tile, i, kZeros.data(), false);
      }
    });
  }

 private:
  bool is_per_tile(const Store& store) const { return store.reduces && stage_.reduced[0]; }

  template <typename Process>
  void for_each_chunk(int64_t begin_row, int64_t end_row, const Process& process) {
    int64_t points = 0;
    const auto flush = [&] {
      if (points > 0) process(points);
      runs_.clear();
      points = 0;
    };
    const auto add = [&](int64_t row, int64_t middle, int64_t begin, int64_t end) {
      for (; begin < end; begin += kChunk) {
        const int64_t count = std::min(kChunk, end - begin);
        if (points + count > kChunk) flush();
        runs_.push_back({row, middle, begin, count});
        points += count;
      }
    };
    if (stage_.rank() == 1) {
      add(0, 0, begin_row, end_row);
    } else {
      const int64_t middles = std::ssize(reduced_walk_->middle_offsets);
      for (int64_t row = begin_row; row < end_row; ++row) {
        for (int64_t middle = 0; middle < middles; ++middle)
          add(row, middle, 0, stage_.dims.back());
      }
    }
    flush();
  }

  // Calls `visit` with the access's memory from the tile's first element on.
  template <typename Visit>
  void with_tile(const Tile& tile, const Access& at, int64_t first, const Visit& visit) const {
    if (at.scratch) {
      return with_elements(tile.scratch_types[at.operand].dtype, tile.scratch[at.operand], visit);
    }
    with_elements(spec_.operands[at.operand].dtype, tile.operands[at.operand],
                  [&](auto* elements) { visit(elements + first * at.strides[0]); });
  }

  void load(const Tile& tile, size_t index) {
    const Load& from = stage_.loads[index];
    const Walk& walk = load_walks_[index];
    T* to = evaluator_.argument(index);
    if (from.kind == Load::Kind::kMemory) {
      return with_tile(tile, from.at, tile.first_row, [&](const auto* elements) {
        for (const Run& run : runs_) {
          copy_run(to, 1, elements + walk.at(run), walk.step, run.count);
          to += run.count;
        }
      });
    }
    for (const Run& run : runs_) {
      const int64_t first = tile.first_row * from.at.strides[0] + walk.at(run);
      if (from.kind == Load::Kind::kLookup) {
        look_up(tile, from, first, walk.step, {to, to + run.count});
      } else if (from.kind == Load::Kind::kRandom) {
        const int64_t step = from.at.operand < 0 ? 0 : *as<int64_t>(tile.operands[from.at.operand]);
        for (int64_t i = 0; i < run.count; ++i) {
          to[i] = math::uniform(from.seed, step, first + i * walk.step);
        }
      } else {
        for (int64_t i = 0; i < run.count; ++i) to[i] = static_cast<T>(first + i * walk.step);
      }
      to += run.count;
    }
  }

  static void look_up(const Tile& tile, const Load& from, int64_t index, int64_t step,
                      std::span<T> to) {
    const float* table = as<float>(tile.operands[from.at.operand]);
    std::fill(to.begin(), to.end(), 0);
    while (!to.empty()) {
      const int64_t bag_number = index / from.width;
      const int64_t column = index - bag_number * from.width;
      const int64_t row = bag_number / std::ssize(from.bags);
      const BagSource& bag = from.bags[bag_number - row * std::ssize(from.bags)];
      const int64_t count = step == 1 ? std::min(std::ssize(to), from.width - column) : 1;
      for (uint32_t id : tile.batch.ids(row, bag)) {
        if (id == bag.padding_id) continue;
        const float* values = table + (bag.first_row + id) * from.width + column;
        for (int64_t i = 0; i < count; ++i) to[i] += values[i];
      }
      to = to.subspan(count);
      index += count * step;
    }
  }

  void store(const Tile& tile, size_t index, const T* values, bool combines) {
    const Store& to = stage_.stores[index];
    const Walk& walk = store_walks_[index];
    with_tile(tile, to.at, is_per_tile(to) ? tile.number : tile.first_row, [&](auto* elements) {
      for (const Run& run : runs_) {
        auto* first = elements + walk.at(run);
        // The first point of a reduction is the one whose reduced coordinates are all 0.
        const bool opens = !combines || reduced_walk_->at(run) == 0;
        if (combines && stage_.reduced.back()) {
          const T total = reduce_run(stage_.reduction, values, run.count);
          const T next = opens ? total : combine(stage_.reduction, static_cast<T>(*first), total);
          copy_run(first, 1, &next, 1, 1);
        } else if (opens) {
          copy_run(first, walk.step, values, 1, run.count);
        } else {
          accumulate(first, walk.step, values, run.count);
        }
        values += run.count;
      }
    });
  }

  template <typename Element>
  void accumulate(Element* __restrict to, int64_t step, const T* __restrict values,
                  int64_t count) const {
    if constexpr (std::is_same_v<Element, T>) {
      if (step == 1 && stage_.reduction == Reduction::kSum) {
        for (int64_t i = 0; i < count; ++i) to[i] += values[i];
        return;
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      to[i * step] =
          convert<Element>(combine(stage_.reduction, static_cast<T>(to[i * step]), values[i]));
    }
  }

  const Stage& stage_;
  const KernelSpec& spec_;
  Evaluator<T> evaluator_;
  std::vector<Walk> load_walks_;
  std::vector<Walk> store_walks_;
  // Gives the sum of a run's reduced coordinates.
  std::unique_ptr<Walk> reduced_walk_;
  std::vector<Run> runs_;
};

class GroupRunner {
 public:
  GroupRunner(const LoopGroup& group, const KernelSpec& spec) : group_(group) {
    for (const Scratch& value : group.scratch) {
      scratch_.push_back(memory_.emplace_back(value.row_bytes() * group.tile_rows).data());
    }
    for (const Stage& stage : group.stages) {
      if (stage.wide) {
        stages_.push_back(std::make_unique<TypedStageRunner<double>>(stage, spec));
      } else {
        stages_.push_back(std::make_unique<TypedStageRunner<float>>(stage, spec));
      }
    }
  }

  void run(Operands operands, const BatchView& batch) {
    const int64_t live = group_.batched ? batch.rows() : group_.rows;
    for (int64_t number = 0; number < group_.tiles(); ++number) {
      const int64_t first = number * group_.tile_rows;
      const int64_t rows = std::min(group_.tile_rows, group_.rows - first);
      const Tile tile{operands, batch, scratch_, group_.scratch,
                      number,   first, rows,     std::clamp<int64_t>(live - first, 0, rows)};
      for (const auto& stage : stages_) stage->run(tile);
    }
  }

 private:
  const LoopGroup& group_;
  std::vector<std::vector<std::byte>> memory_;
  std::vector<std::byte*> scratch_;
  std::vector<std::unique_ptr<StageRunner>> stages_;
};

class Loops final : public Routine {
 public:
  Loops(const LoopsKernel& kernel, const KernelSpec& spec) : spec_(spec) {
    groups_.reserve(kernel.groups.size());
    for (const LoopGroup& group : kernel.groups) groups_.emplace_back(group, spec);
  }

  void run(Operands operands) override {
    const BatchView batch(spec_.batch, operands);
    for (GroupRunner& group : groups_) group.run(operands, batch);
  }

 private:
  const KernelSpec& spec_;
  std::vector<GroupRunner> groups_;
};

}  // namespace

std::unique_ptr<Routine> prepare(const LoopsKernel& kernel, const KernelSpec& spec) {
  return std::make_unique<Loops>(kernel, spec);
}

}  // namespace lockstep::cpu
