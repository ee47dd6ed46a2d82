#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "compiler/lower/lowered.h"

namespace lockstep {
namespace {

// How a device likes its tiles. These decide the order of sums, so they depend on its kind alone.
struct Tiling {
  // A batch is cut into about `batch_tiles` tiles of at most `max_batch_rows` rows. Each tile
  // stores its own partial sums, so a group that sums over rows gets only `summing_tiles`.
  int64_t batch_tiles;
  int64_t summing_tiles;
  int64_t max_batch_rows;
  // Elements that a tile of any other tensor works on.
  int64_t elements;
  int64_t scratch_bytes;
  // Where that gives more tiles than `most_tiles`, they grow up to `most_rows`.
  int64_t most_tiles;
  int64_t most_rows;
};
constexpr Tiling kCpuTiling{1, 1, 32, 4096, 1 << 19, 1, 32};
constexpr Tiling kCudaTiling{1024, 128, 16, 1024, 48 << 10, 1536, 256};

// More partial sums than this are first added up in runs, by a launch of their own.
constexpr int64_t kMostPartialSums = 512;
constexpr int64_t kPartialSumsInRun = 64;

std::set<int> loaded_buffers(const std::vector<Stage>& stages) {
  std::set<int> buffers;
  for (const Stage& stage : stages) {
    for (const Load& load : stage.loads) buffers.insert(load.at.operand);
  }
  return buffers;
}

// Stages that pass values to each other form a group, in their order.
std::vector<std::vector<Stage>> connected_stages(std::vector<Stage> stages) {
  const std::set<int> loaded = loaded_buffers(stages);
  std::map<int, size_t> passed;
  for (size_t i = 0; i < stages.size(); ++i) {
    const int buffer = stages[i].stores[0].at.operand;
    if (loaded.contains(buffer)) passed[buffer] = i;
  }
  std::vector<size_t> parent(stages.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](size_t i) {
    while (parent[i] != i) i = parent[i] = parent[parent[i]];
    return i;
  };
  for (size_t i = 0; i < stages.size(); ++i) {
    stages[i].for_each_access([&](const Access& at) {
      if (passed.contains(at.operand)) parent[root(i)] = root(passed.at(at.operand));
    });
  }
  std::map<size_t, std::vector<Stage>> by_root;
  for (size_t i = 0; i < stages.size(); ++i) by_root[root(i)].push_back(std::move(stages[i]));
  return map_each(by_root, [](const auto& group) { return group.second; });
}

using Levels = std::map<int, std::vector<Operation*>>;

// A level's operations are in a valid order, so it can be cut anywhere.
Levels split_crowded_levels(const Levels& levels) {
  // CUDA passes a kernel at most 4095 pointers.
  constexpr size_t kMostBuffers = 4000;
  Levels split;
  int added = 0;
  for (const auto& [level, operations] : levels) {
    std::set<int> buffers;
    for (Operation* operation : operations) {
      std::set<int> own;
      for (const BufferUse& use : operation->uses()) own.insert(use.buffer);
      if (!buffers.empty() && buffers.size() + own.size() > kMostBuffers) {
        buffers.clear();
        ++added;
      }
      buffers.merge(own);
      split[level + added].push_back(operation);
    }
  }
  return split;
}

class KernelFormer {
 public:
  KernelFormer(Lowered& lowered, const CompileOptions& options)
      : lowered_(lowered),
        fuse_(options.fuse),
        tiling_(options.device == DeviceKind::kCuda ? kCudaTiling : kCpuTiling),
        read_later_(lowered.buffers.size()) {}

  std::vector<Task> run() {
    std::vector<int> levels(lowered_.operations.size());
    std::iota(levels.begin(), levels.end(), 0);
    if (fuse_) levels = assign_levels(lowered_);
    Levels by_level;
    for (size_t i = 0; i < levels.size(); ++i) {
      by_level[levels[i]].push_back(&lowered_.operations[i]);
    }
    by_level = split_crowded_levels(by_level);
    for (const auto& [level, operations] : by_level) note_reads(level, operations);
    std::vector<Task> tasks;
    for (const auto& [level, operations] : by_level) {
      level_ = level;
      // At level 0 nothing waits, so work on rows and work on weights can share a launch.
      std::vector extents{Extent::rows()};
      for (int list = 0; list < std::ssize(lowered_.plan.lists); ++list) {
        extents.push_back(Extent::of_list(list));
      }
      if (level == 0) extents.emplace_back();
      add_loops(tasks, operations, extents);
      if (level > 0) add_loops(tasks, operations, {Extent()});
      for (Operation* operation : operations) {
        if (operation->task) tasks.push_back(std::move(*operation->task));
      }
    }
    return tasks;
  }

 private:
  void note_reads(int level, const std::vector<Operation*>& operations) {
    for (const Operation* operation : operations) {
      for (const BufferUse& use : operation->uses()) {
        if (use.reads) read_later_[use.buffer] = level;
      }
    }
  }

  bool outlives_launch(int buffer) const {
    return read_later_[buffer] > level_ || !lowered_.buffers[buffer].in_arena();
  }

  void drop_unread_stores(std::vector<Stage>& stages) const {
    const std::set<int> loaded = loaded_buffers(stages);
    for (Stage& stage : stages) {
      for (size_t i = stage.stores.size(); i-- > 0;) {
        const int buffer = stage.stores[i].at.operand;
        if (outlives_launch(buffer) || loaded.contains(buffer)) continue;
        stage.stores.erase(stage.stores.begin() + static_cast<int>(i));
        stage.expr.results.erase(stage.expr.results.begin() + static_cast<int>(i));
      }
      stage.prune();
    }
    std::erase_if(stages, [](const Stage& stage) { return stage.stores.empty(); });
  }

  // Values that pass between the group's stages are read from scratch, as far as they fit.
  void move_to_scratch(LoopGroup& group) const {
    const std::set<int> loaded = loaded_buffers(group.stages);
    std::map<int, int> scratch_of;
    const auto redirect = [&](Access& at) {
      at.strides[0] = group.scratch[scratch_of.at(at.operand)].row_elements;
      at.operand = scratch_of.at(at.operand);
      at.scratch = true;
    };
    std::set<int> seen;
    for (Stage& stage : group.stages) {
      for (Load& load : stage.loads) {
        if (scratch_of.contains(load.at.operand)) redirect(load.at);
      }
      for (size_t i = stage.stores.size(); i-- > 0;) {
        const int buffer = stage.stores[i].at.operand;
        const BufferInfo& info = lowered_.buffers[buffer];
        const Scratch value{info.dtype, round_up(info.elements / group.rows, 8)};
        if (seen.insert(buffer).second && loaded.contains(buffer) && info.in_arena() &&
            group.scratch_row_bytes() + value.row_bytes() <= tiling_.scratch_bytes) {
          scratch_of[buffer] = append(group.scratch, value);
        }
        if (!scratch_of.contains(buffer)) continue;
        if (outlives_launch(buffer)) {
          stage.stores.push_back(stage.stores[i]);
          stage.expr.results.push_back(stage.expr.results[i]);
        }
        redirect(stage.stores[i].at);
      }
    }
  }

  int64_t tile_rows(const LoopGroup& group) const {
    const bool sums = std::any_of(group.stages.begin(), group.stages.end(),
                                  [](const Stage& stage) { return stage.reduced[0]; });
    const int64_t tiles = sums ? tiling_.summing_tiles : tiling_.batch_tiles;
    int64_t rows = std::clamp<int64_t>(group.rows / tiles, 1, tiling_.max_batch_rows);
    // Half of the scratch, so that a larger tile leaves room for as many blocks as can run.
    const int64_t roomy =
        tiling_.scratch_bytes / 2 / std::max<int64_t>(group.scratch_row_bytes(), 1);
    rows = std::max(rows, std::min({group.rows / tiling_.most_tiles, tiling_.most_rows, roomy}));
    if (!group.live_at) {
      rows = group.rows;
      for (const Stage& stage : group.stages) {
        // A reduction gives each result up to a warp, where other stages give four to a thread.
        const int64_t weight =
            stage.reduces() ? 4 * std::min<int64_t>(stage.reduced_in_row(), 32) : 1;
        rows = std::min(rows, tiling_.elements / (stage.kept_in_row() * weight));
      }
    }
    if (!group.scratch.empty())
      rows = std::min(rows, tiling_.scratch_bytes / group.scratch_row_bytes());
    return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(rows, 1)));
  }

  // Sizes the buffers of partial sums, and their readers, which come at later levels.
  void size_partial_sums(LoopGroup& group) {
    for (Stage& stage : group.stages) {
      for (Store& store : stage.stores) {
        if (store.at.scratch || !lowered_.buffers[store.at.operand].per_tile) continue;
        const int buffer = store.at.operand;
        const BufferInfo one = lowered_.buffers[buffer];
        const auto repeated = [&](int64_t count) {
          BufferInfo all = one;
          all.elements *= count;
          all.range.bytes *= count;
          return all;
        };
        int64_t count = group.tiles();
        store.at.strides[0] = one.elements;
        if (count > kMostPartialSums) {
          store.at.operand = append(lowered_.buffers, repeated(count));
          add_runs(store.at.operand, buffer, count, one);
          count = ceil_div(count, kPartialSumsInRun);
        }
        lowered_.buffers[buffer] = repeated(count);
        tiles_of_[buffer] = count;
      }
    }
  }

  // Sums each run of `count` partial sums in `from` into one of `to`. The last run may be shorter.
  void add_runs(int from, int to, int64_t count, const BufferInfo& one) {
    const int64_t size = one.elements;
    const auto add = [&](int64_t first, int64_t runs, int64_t length) {
      if (runs * length == 0) return;
      Stage stage{
          .dims = {runs, length, size},
          .reduced = {false, true, false},
          .arithmetic = size_of(one.dtype) == 8 ? one.dtype : DType::kF32,
          .loads = {{.at = {from, first * kPartialSumsInRun * size, {length * size, size, 1}}}},
          .stores = {{{to, first * size, {size, 0, 1}}, true}}};
      stage.expr.results = {stage.expr.argument(0)};
      runs_.groups.push_back({.rows = runs, .stages = {std::move(stage)}});
    };
    add(0, count / kPartialSumsInRun, kPartialSumsInRun);
    add(count / kPartialSumsInRun, 1, count % kPartialSumsInRun);
  }

  LoopGroup form_group(std::vector<Stage> stages, Extent extent) {
    LoopGroup group{.rows = stages[0].dims[0]};
    if (!extent.is_static()) group.live_at = lowered_.live_at(extent);
    for (Stage& stage : stages) {
      if (!stage.loads.empty() && tiles_of_.contains(stage.loads[0].at.operand)) {
        stage.dims.back() = tiles_of_.at(stage.loads[0].at.operand);
      }
    }
    group.stages = merge_stages(std::move(stages));
    drop_unread_stores(group.stages);
    move_to_scratch(group);
    group.tile_rows = tile_rows(group);
    size_partial_sums(group);
    for (Stage& stage : group.stages) stage.coalesce(1);
    return group;
  }

  // Renumbers buffers as the kernel's operands.
  Task bind_operands(LoopsKernel kernel) const {
    Task task;
    KernelSpec spec{.batch = lowered_.batch};
    std::map<int, int> operand_of;
    const auto use = [&](int& buffer, bool writes) {
      const auto [entry, is_new] = operand_of.try_emplace(buffer, task.uses.size());
      if (is_new) task.uses.push_back({buffer});
      (writes ? task.uses[entry->second].writes : task.uses[entry->second].reads) = true;
      buffer = entry->second;
    };
    if (kernel.groups[0].live_at) {
      use(spec.batch.operand, false);
    } else {
      spec.batch.operand = -1;
    }
    for (LoopGroup& group : kernel.groups) {
      for (Stage& stage : group.stages) {
        for (Load& load : stage.loads) {
          if (!load.at.scratch && load.at.operand >= 0) use(load.at.operand, false);
          if (load.ids >= 0) use(load.ids, false);
        }
        for (Store& store : stage.stores) {
          if (!store.at.scratch) use(store.at.operand, true);
        }
      }
    }
    spec.body = std::move(kernel);
    task.work = std::move(spec);
    return task;
  }

  void add_loops(std::vector<Task>& tasks, const std::vector<Operation*>& operations,
                 const std::vector<Extent>& extents) {
    LoopsKernel kernel;
    std::vector<std::string> sources;
    std::set<std::string_view> named;
    for (const Extent extent : extents) {
      std::vector<Stage> stages;
      for (const Operation* operation : operations) {
        if (operation->task || operation->extent != extent) continue;
        stages.insert(stages.end(), operation->stages.begin(), operation->stages.end());
        if (named.insert(operation->source).second) sources.push_back(operation->source);
      }
      if (stages.empty()) continue;
      for (auto& group : extent.is_static() ? connected_stages(stages)
                                            : std::vector<std::vector<Stage>>{stages}) {
        kernel.groups.push_back(form_group(std::move(group), extent));
      }
    }
    if (kernel.groups.empty()) return;
    Task& task = tasks.emplace_back(bind_operands(std::move(kernel)));
    constexpr size_t kNamedSources = 4;
    for (size_t i = 0; i < std::min(sources.size(), kNamedSources); ++i) {
      task.source += (i > 0 ? ", " : "") + sources[i];
    }
    if (sources.size() > kNamedSources) {
      task.source += " and " + std::to_string(sources.size() - kNamedSources) + " more";
    }
    if (runs_.groups.empty()) return;
    Task sums = bind_operands(std::exchange(runs_, {}));
    sums.source = task.source;
    tasks.push_back(std::move(sums));
  }

  Lowered& lowered_;
  bool fuse_;
  Tiling tiling_;
  // For each buffer, the last level that reads it.
  std::vector<int> read_later_;
  std::map<int, int64_t> tiles_of_;
  // Follows the launch that is being formed.
  LoopsKernel runs_;
  int level_ = 0;
};

}  // namespace

std::vector<Task> form_kernels(Lowered& lowered, const CompileOptions& options) {
  return KernelFormer(lowered, options).run();
}

}  // namespace lockstep
