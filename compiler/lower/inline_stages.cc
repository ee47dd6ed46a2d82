#include <algorithm>
#include <set>
#include <unordered_map>

#include "compiler/lower/lowered.h"

namespace lockstep {
namespace {

// A scalar this cheap is recomputed by everything that reads it.
constexpr int kCheapScalarOperations = 4;

class Inliner {
 public:
  explicit Inliner(Lowered& lowered) : lowered_(lowered) {}

  // Views and constants go first, so that the rest see their true readers. The last pass finds
  // values whose several readers have since become one.
  void run() {
    for (bool views_only : {true, false, false}) {
      remove_dead_operations();
      index_readers();
      for (const Operation& operation : lowered_.operations) {
        if (operation.stages.size() != 1) continue;
        const Stage& producer = operation.stages[0];
        if (producer.reduces() || !lowered_.buffers[producer.stores[0].at.operand].in_arena()) {
          continue;
        }
        if (is_view(producer)) {
          inline_anywhere(producer);
        } else if (!views_only) {
          is_cheap_scalar(producer) ? inline_anywhere(producer) : inline_everywhere(producer);
        }
      }
    }
    remove_dead_operations();
  }

 private:
  // A cast to 16 bits does not count as a view: it is worth storing, since that halves what is
  // read.
  bool is_view(const Stage& stage) const {
    if (stage.expr.operation_count() > 0) return false;
    if (stage.loads.empty() || stage.loads[0].kind == Load::Kind::kIndex) return true;
    if (stage.loads[0].kind != Load::Kind::kMemory) return false;
    return size_of(lowered_.buffers[stage.stores[0].at.operand].dtype) != 2 ||
           size_of(lowered_.buffers[stage.loads[0].at.operand].dtype) == 2;
  }

  bool is_state(int buffer) const {
    return buffer >= 0 && lowered_.buffers[buffer].range.space == Space::kState;
  }

  bool reads_state(const Stage& stage) const {
    return std::any_of(stage.loads.begin(), stage.loads.end(),
                       [&](const Load& load) { return is_state(load.at.operand); });
  }

  bool is_cheap_scalar(const Stage& stage) const {
    const auto in_batch = [&](const Load& load) {
      return load.kind == Load::Kind::kMemory &&
             lowered_.buffers[load.at.operand].dtype == DType::kI64;
    };
    return element_count(stage.dims) == 1 && !reads_state(stage) &&
           std::all_of(stage.loads.begin(), stage.loads.end(), in_batch) &&
           stage.expr.operation_count() <= kCheapScalarOperations;
  }

  // Whether a state that the producer reads is overwritten before the consumer runs. The write of
  // an offloaded state can be such a consumer, although it stores into the arena.
  bool is_too_late(const Stage& consumer, const Stage& producer) const {
    return std::ranges::any_of(producer.loads, [&](const Load& load) {
      return is_state(load.at.operand) && last_write_[load.at.operand] < turn_of_.at(&consumer);
    });
  }

  std::optional<Stage> inlined(const Stage& consumer, const Stage& producer) const {
    // A write of state reads no state, so that the writes can come last in any order.
    if (is_state(consumer.stores[0].at.operand) && reads_state(producer)) return std::nullopt;
    if (is_too_late(consumer, producer)) return std::nullopt;
    if (producer.arithmetic != consumer.arithmetic && !is_view(producer)) return std::nullopt;
    return substitute(consumer, producer);
  }

  void replace(Stage& consumer, Stage replacement) {
    consumer = std::move(replacement);
    index_reader(consumer);
  }

  void inline_anywhere(const Stage& producer) {
    for (Stage* consumer : readers_[producer.stores[0].at.operand]) {
      if (auto result = inlined(*consumer, producer)) replace(*consumer, std::move(*result));
    }
  }

  // Only if the buffer is then not needed, and no element is computed twice.
  void inline_everywhere(const Stage& producer) {
    const int buffer = producer.stores[0].at.operand;
    if (read_by_task_[buffer]) return;
    int64_t evaluations = 0;
    for (const Stage* consumer : readers_[buffer]) {
      for (const Load& load : consumer->loads) {
        if (load.at.operand == buffer) evaluations += element_count(consumer->dims);
      }
    }
    if (evaluations > element_count(producer.dims)) return;
    std::vector<Stage> results;
    for (const Stage* consumer : readers_[buffer]) {
      std::optional<Stage> result = inlined(*consumer, producer);
      if (!result) return;
      results.push_back(std::move(*result));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      replace(*readers_[buffer][i], std::move(results[i]));
    }
  }

  void index_reader(Stage& stage) {
    for (const Load& load : stage.loads) {
      if (load.at.operand >= 0 && listed_.emplace(load.at.operand, &stage).second) {
        readers_[load.at.operand].push_back(&stage);
      }
    }
  }

  void index_readers() {
    readers_.assign(lowered_.buffers.size(), {});
    listed_.clear();
    read_by_task_.assign(lowered_.buffers.size(), false);
    last_write_.assign(lowered_.buffers.size(), SIZE_MAX);
    turn_of_.clear();
    for (size_t turn = 0; turn < lowered_.operations.size(); ++turn) {
      Operation& operation = lowered_.operations[turn];
      for (Stage& stage : operation.stages) {
        index_reader(stage);
        turn_of_[&stage] = turn;
      }
      for (const BufferUse& use : operation.uses()) {
        if (operation.task) read_by_task_[use.buffer] = true;
        if (use.writes) last_write_[use.buffer] = turn;
      }
    }
  }

  void remove_dead_operations() {
    std::vector<bool> needed(lowered_.buffers.size());
    std::vector<Operation> kept;
    for (size_t i = lowered_.operations.size(); i-- > 0;) {
      const std::vector<BufferUse> uses = lowered_.operations[i].uses();
      const bool live = std::any_of(uses.begin(), uses.end(), [&](const BufferUse& use) {
        return use.writes && (needed[use.buffer] || !lowered_.buffers[use.buffer].in_arena());
      });
      if (!live) continue;
      for (const BufferUse& use : uses) needed[use.buffer] = true;
      kept.push_back(std::move(lowered_.operations[i]));
    }
    std::reverse(kept.begin(), kept.end());
    lowered_.operations = std::move(kept);
  }

  Lowered& lowered_;
  std::vector<std::vector<Stage*>> readers_;
  // All that `readers_` has, to list each reader once.
  std::set<std::pair<int, const Stage*>> listed_;
  std::vector<bool> read_by_task_;
  // Places among the operations: for each buffer, and for each stage.
  std::vector<size_t> last_write_;
  std::unordered_map<const Stage*, size_t> turn_of_;
};

}  // namespace

void inline_stages(Lowered& lowered, const CompileOptions& options) {
  Inliner(lowered).run();
  if (!options.save_memory && recompute_stages(lowered, options.device)) Inliner(lowered).run();
  pad_in_place(lowered);
}

}  // namespace lockstep
