// Runs groups of stages a tile at a time, and shares the tiles among threads.
#include <algorithm>
#include <vector>

#include "devices/cpu/kernels/stage_runner.h"
#include "devices/cpu/kernels/workspace.h"

namespace lockstep::cpu {
namespace {

// Pools the bags of a tile's live rows into [rows, bags, width].
void look_up(const Load& lookup, const Tile& tile, const BatchView& batch, float* to,
             const Simd& simd) {
  thread_local std::vector<uint64_t> listed_rows;
  thread_local std::vector<float> weights;
  thread_local Workspace bound_memory;
  const float* table = as<float>(tile.operands[lookup.at.operand]);
  const int64_t bags = tile.live_rows * std::ssize(lookup.bags);
  std::vector<uint64_t>& rows = listed_rows;
  rows.clear();
  weights.clear();
  const bool weighted = std::ranges::any_of(lookup.bags, &BagSource::weighted);
  const uint32_t* ids = lookup.ids < 0 ? nullptr : as<uint32_t>(tile.operands[lookup.ids]);
  auto* bounds = bound_memory.reserve<uint32_t>(bags + 1);
  uint32_t* bound = bounds;
  *bound++ = 0;
  for (int64_t row = tile.first_row; row < tile.first_row + tile.live_rows; ++row) {
    for (const BagSource& bag : lookup.bags) {
      batch.for_each_id(row, bag, ids, [&](uint32_t id, float weight, uint32_t /*word*/) {
        if (id == bag.padding_id) return;
        rows.push_back(bag.first_row + id);
        if (weighted) weights.push_back(weight);
        prefetch_row(table + rows.back() * lookup.width, lookup.width);
      });
      *bound++ = rows.size();
    }
  }
  simd.moves.sum_rows(to, table, lookup.width, rows.data(), weighted ? weights.data() : nullptr,
                      bounds, bags);
}

// Fills [rows, width] with the rows, or the random numbers, that an index names.
void read_by_index(const Load& load, const Tile& tile, float* to, const Simd& simd) {
  constexpr int64_t kAhead = 4;
  const uint32_t* index = as<uint32_t>(tile.operands[load.ids]) + tile.first_row;
  std::byte* from = tile.operands[load.at.operand];
  const int64_t width = load.width;
  for (int64_t row = 0; row < tile.live_rows; ++row, to += width) {
    if (load.kind == Load::Kind::kRandom) {
      simd.arrays.random(to, load.seed, *as<int64_t>(from), index[row] * width, 1, width);
    } else if (index[row] == kNone) {
      std::fill_n(to, width, 0);
    } else if (width == 1) {
      *to = as<float>(from)[index[row]];
    } else {
      if (const int64_t later = row + kAhead; later < tile.live_rows && index[later] != kNone)
        prefetch_row(as<float>(from) + index[later] * width, width);
      std::copy_n(as<float>(from) + index[row] * width, width, to);
    }
  }
}

class GroupRunner {
 public:
  GroupRunner(const LoopGroup& group, const KernelSpec& spec, const Simd& simd)
      : group_(group), simd_(simd) {
    for (const Scratch& value : group.scratch) add_local(value.dtype, value.row_elements);
    for (Stage stage : group.stages) {
      for (Load& load : stage.loads) {
        if (load.width > 0) read_from_local(load);
      }
      stages_.push_back(prepare_stage(stage, group.tile_rows, locals_, spec, simd));
      tile_cycles_ += stages_.back()->cycles();
    }
  }

  int64_t tile_cycles() const { return tile_cycles_; }

  void run(int64_t begin_tile, int64_t end_tile, Operands operands, const BatchView& batch) const {
    thread_local Workspace memory;
    auto* locals = memory.reserve<std::byte>(local_bytes_);
    const int64_t live = group_.live_at ? batch.count_at(*group_.live_at) : group_.rows;
    for (int64_t number = begin_tile; number < end_tile; ++number) {
      const int64_t first = number * group_.tile_rows;
      const int64_t rows = std::min(group_.tile_rows, group_.rows - first);
      const int64_t live_rows = std::clamp<int64_t>(live - first, 0, rows);
      const Tile tile{operands, locals, number, first, rows, live_rows};
      for (size_t i = 0; i < lookups_.size(); ++i) {
        const Local& pooled = locals_[group_.scratch.size() + i];
        if (lookups_[i].kind == Load::Kind::kLookup) {
          look_up(lookups_[i], tile, batch, as<float>(locals + pooled.offset), simd_);
        } else {
          read_by_index(lookups_[i], tile, as<float>(locals + pooled.offset), simd_);
        }
      }
      for (const auto& stage : stages_) stage->run(tile);
    }
  }

 private:
  void add_local(DType dtype, int64_t row_elements) {
    locals_.push_back({dtype, local_bytes_});
    const int64_t elements = row_elements * group_.tile_rows + kPackedSlack;
    local_bytes_ += round_up(elements * size_of(dtype), Workspace::kAlignment);
  }

  // A tile pools each lookup once, however many stages read parts of it.
  void read_from_local(Load& load) {
    constexpr int64_t kCyclesPerBag = 20;
    Load whole = load;
    whole.at = {load.at.operand};
    const auto number = std::ranges::find(lookups_, whole) - lookups_.begin();
    if (number == std::ssize(lookups_)) {
      lookups_.push_back(whole);
      const int64_t bags = std::max<int64_t>(std::ssize(load.bags), 1);
      add_local(DType::kF32, bags * load.width);
      tile_cycles_ += group_.tile_rows * bags * kCyclesPerBag;
    }
    load.kind = Load::Kind::kMemory;
    load.at.operand = static_cast<int>(std::ssize(group_.scratch) + number);
    load.at.scratch = true;
  }

  const LoopGroup& group_;
  const Simd& simd_;
  // The group's scratch, and then the lookups' results.
  std::vector<Local> locals_;
  int64_t local_bytes_ = 0;
  std::vector<Load> lookups_;
  std::vector<std::unique_ptr<StageRunner>> stages_;
  int64_t tile_cycles_ = 1;
};

class Loops {
 public:
  Loops(const LoopsKernel& kernel, const KernelSpec& spec, Processor processor)
      : spec_(spec), workers_(processor.workers) {
    constexpr int64_t kLeastTaskCycles = 16'000;
    constexpr int64_t kMostTasksInGroup = 1024;
    for (const LoopGroup& group : kernel.groups) {
      const auto runner = std::make_shared<GroupRunner>(group, spec, processor.simd);
      const int64_t tiles = group.tiles();
      const int64_t together = std::max(ceil_div(kLeastTaskCycles, runner->tile_cycles()),
                                        ceil_div(tiles, kMostTasksInGroup));
      for (int64_t tile = 0; tile < tiles; tile += together) {
        tasks_.push_back({runner, tile, std::min(tile + together, tiles)});
      }
      cycles_ += tiles * runner->tile_cycles();
    }
  }

  void operator()(Operands operands) const {
    const BatchView batch(spec_.batch, operands);
    workers_.for_each(std::ssize(tasks_), cycles_, [&](int64_t index) {
      const Task& task = tasks_[index];
      task.group->run(task.begin_tile, task.end_tile, operands, batch);
    });
  }

 private:
  struct Task {
    std::shared_ptr<const GroupRunner> group;
    int64_t begin_tile;
    int64_t end_tile;
  };

  const KernelSpec& spec_;
  Workers& workers_;
  std::vector<Task> tasks_;
  int64_t cycles_ = 0;
};

}  // namespace

Routine prepare(const LoopsKernel& kernel, const KernelSpec& spec, Processor processor) {
  return Loops(kernel, spec, processor);
}

}  // namespace lockstep::cpu
