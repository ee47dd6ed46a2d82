// Cuts a step into parts that are lowered on their own. A pass over the rows has one part for each
// micro-batch, and the parts between passes hold the rest. One pass will do unless rows need a sum
// over all rows, as in a batch norm; the next pass then computes again what it needs of the last.
#include <algorithm>
#include <map>
#include <set>

#include "compiler/emit.h"
#include "compiler/passes/analysis.h"
#include "compiler/schedule/tasks.h"
#include "core/error.h"
#include "core/suggest.h"

namespace lockstep {
namespace {

using namespace primitive;

constexpr int64_t kMaxParts = 256;
// So that each micro-batch's sections and header are aligned as the batch's are.
constexpr int64_t kRowMultiple = 4;
constexpr int64_t kHeaderBytes = 256;

template <typename... Ops>
bool is_one_of(const Node& node) {
  return (... || (node.as<Ops>() != nullptr));
}

bool only_moves(const Node& node) { return is_one_of<Reshape, Slice, Transpose, Broadcast>(node); }

bool keeps_to_its_rows(const Node& node) {
  return only_moves(node) || is_one_of<Input, Constant, Random, BagSize, Concat, Map, Reduce,
                                       Matmul, SliceMatmul, Lookup, Output>(node);
}

// Values pass between parts as states of these names, which become arena buffers.
std::string carried_name(int id, int64_t piece = -1) {
  return fmt::format("carried/{}/{}", id, piece);
}

struct Part {
  Graph graph;
  // Null between passes.
  const MicroBatch* rows = nullptr;
  // The passes before it.
  int passes = 0;
  // Nodes whose rows it leaves for the whole batch's buffer.
  std::vector<int> spilled;
  std::map<int, int> values;
};

class Cutter {
 public:
  Cutter(const Graph& graph, const std::vector<MicroBatch>& pieces)
      : graph_(graph),
        pieces_(pieces),
        live_(graph.live_nodes()),
        feeds_rows_(needed_by_rows(graph)),
        passes_(graph.size()),
        transient_(graph.size()) {
    for (int id = 0; id < graph.size(); ++id) {
      if (live_[id]) classify(id);
    }
    if (all_passes_ * std::ssize(pieces) > kMaxParts) {
      throw InputError(
          "strategy.micro_batches and the model's sums over all rows, such as batch norms, need {} "
          "passes of {} pieces, and {} runs is the limit; lower micro_batches",
          all_passes_, pieces.size(), kMaxParts);
    }
  }

  // From the last to the first, so that each knows what later ones want of it.
  std::vector<Part> run() && {
    for (int passes = all_passes_; passes >= 0; --passes) {
      for (size_t piece = pieces_.size(); passes < all_passes_ && piece-- > 0;) {
        fill_piece(add_part(&pieces_[piece], passes), static_cast<int64_t>(piece));
      }
      fill_between(add_part(nullptr, passes));
    }
    std::reverse(parts_.begin(), parts_.end());
    return std::move(parts_);
  }

 private:
  void classify(int id) {
    const Node& node = graph_[id];
    if (node.type.batched && !keeps_to_its_rows(node)) {
      throw InputError("strategy.micro_batches cannot be used with {}, which needs the whole batch",
                       quote(node.source));
    }
    bool arrives = node.as<State>() && (spec_of(graph_, id).offloaded || spec_of(graph_, id).shard);
    for (int input : node.inputs) {
      const bool ends_pass = graph_[input].type.batched && !node.type.batched;
      passes_[id] = std::max(passes_[id], passes_[input] + (ends_pass ? 1 : 0));
      arrives = arrives || transient_[input];
    }
    transient_[id] = arrives && passes_[id] == 0 && !node.type.batched;
    all_passes_ = std::max(all_passes_, passes_[id] + (node.type.batched ? 1 : 0));
  }

  Part& add_part(const MicroBatch* rows, int passes) {
    parts_.push_back(
        {Graph(graph_.schema(), rows ? rows->rows : graph_.row_capacity()), rows, passes, {}, {}});
    for (const StateSpec& spec : graph_.states()) parts_.back().graph.declare(spec);
    return parts_.back();
  }

  static void carry(const std::string& name, Tensor value) {
    emit(*value.graph, Assign{}, {state(*value.graph, {name, value.type()}), value}, {});
  }

  void fill_piece(Part& part, int64_t piece) {
    for (int id : std::set<int>(wanted_)) {
      const Node& node = graph_[id];
      if (node.type.batched && passes_[id] == part.passes) {
        carry(carried_name(id, piece), compute(part, id));
        part.spilled.push_back(id);
      } else if (is_partial(graph_, node) && passes_[id] == part.passes + 1) {
        Tensor total = compute(part, id);
        if (piece > 0) total = state(part.graph, {carried_name(id, piece - 1), node.type}) + total;
        carry(carried_name(id, piece + 1 == std::ssize(pieces_) ? -1 : piece), total);
      }
    }
  }

  void fill_between(Part& part) {
    for (int id : std::set<int>(wanted_)) {
      const Node& node = graph_[id];
      if (!node.type.batched && !is_partial(graph_, node) && passes_[id] == part.passes) {
        carry(carried_name(id), compute(part, id));
      }
    }
    for (int id = 0; part.passes == all_passes_ && id < graph_.size(); ++id) {
      if (graph_[id].is_effect()) compute(part, id);
    }
  }

  bool belongs_in(const Part& part, int id) const {
    const Node& node = graph_[id];
    if (node.type.batched) return part.rows != nullptr;
    if (is_partial(graph_, node)) return false;
    // Gathered and offloaded weights come in for each piece, or they would all be held throughout.
    if (node.inputs.empty() || only_moves(node) || transient_[id]) return true;
    return !part.rows && (passes_[id] == part.passes || !feeds_rows_[id]);
  }

  // A managed table's lookup reads ids that were resolved for the whole batch.
  Primitive op_in(const Part& part, const Node& node) const {
    if (!node.as<Lookup>() || node.inputs.size() == 1) return node.op;
    Lookup lookup = *node.as<Lookup>();
    for (BagSource& bag : lookup.bags) {
      if (!bag.ragged)
        bag.column += static_cast<int>(part.rows->first_row) * graph_.schema().id_columns();
    }
    return lookup;
  }

  // Computes what the part lacks in graph order, as lowering would have.
  Tensor compute(Part& part, int end) {
    std::set<int> lacking{end};
    for (std::vector<int> pending{end}; !pending.empty();) {
      const int id = pending.back();
      pending.pop_back();
      for (int input : graph_[id].inputs) {
        if (part.values.contains(input)) continue;
        if (!belongs_in(part, input)) {
          wanted_.insert(input);
          part.values[input] = state(part.graph, {carried_name(input), graph_[input].type}).id;
        } else if (lacking.insert(input).second) {
          pending.push_back(input);
        }
      }
    }
    for (int id : lacking) {
      const Node& node = graph_[id];
      std::vector<int> inputs = node.inputs;
      for (int& input : inputs) input = part.values.at(input);
      TensorType type = node.type;
      if (type.batched) type.dims[0] = part.graph.row_capacity();
      part.graph.set_source(node.source);
      part.values[id] = part.graph.add(op_in(part, node), inputs, type);
    }
    return {&part.graph, part.values.at(end)};
  }

  const Graph& graph_;
  const std::vector<MicroBatch>& pieces_;
  std::vector<bool> live_;
  std::vector<bool> feeds_rows_;
  // For each node, the passes that must be over before it can be computed.
  std::vector<int> passes_;
  // It is made of sharded or offloaded states alone.
  std::vector<bool> transient_;
  int all_passes_ = 0;
  // Nodes that some part reads from an earlier one.
  std::set<int> wanted_;
  std::vector<Part> parts_;
};

std::vector<MicroBatch> cut_rows(int64_t capacity, int pieces) {
  const int64_t rows = round_up(ceil_div(capacity, pieces), kRowMultiple);
  std::vector<MicroBatch> all;
  for (int64_t first = 0; first < capacity; first += rows) {
    all.push_back({first, std::min(rows, capacity - first), std::ssize(all) * kHeaderBytes});
  }
  return all;
}

// The piece's sections, from its header. Ragged ids are found through the offsets, and resolved
// ones through the whole batch's capacity.
BatchLayout layout_of(const MicroBatch& piece, const Graph& graph, int64_t batch_offset) {
  const BatchSchema& schema = graph.schema();
  BatchLayout layout(schema, graph.row_capacity());
  const int64_t start = batch_offset - piece.header;
  layout.dense += start + piece.first_row * schema.dense_columns() * 4;
  layout.ids += start + piece.first_row * schema.id_columns() * 4;
  layout.offsets += start + piece.first_row * schema.ragged_slots() * 4;
  layout.ragged_ids += start;
  return layout;
}

// If a task makes what is copied to `buffer`, drops the copy and gives the task's own buffer.
// Beside the time, a stage would cost the last digits of 32-bit ids.
int without_copy(Lowered& lowered, int buffer) {
  std::vector<Operation>& operations = lowered.operations;
  const auto writer_of = [&](int written) {
    return std::ranges::find_if(operations, [&](const Operation& operation) {
      return std::ranges::any_of(operation.uses(), [&](const BufferUse& use) {
        return use.writes && use.buffer == written;
      });
    });
  };
  const auto copy = writer_of(buffer);
  if (copy == operations.end()) return buffer;
  const int source = copy->stages[0].loads[0].at.operand;
  if (!lowered.buffers[source].in_arena() || !writer_of(source)->task) return buffer;
  operations.erase(copy);
  return source;
}

// Joins the parts' tasks and buffers.
class Linker {
 public:
  Linker(const Graph& graph, int64_t batch_offset, Lowered& linked)
      : graph_(graph), batch_offset_(batch_offset), linked_(linked) {}

  void add(const Part& part, CompileOptions options) {
    if (part.rows) {
      options.first_row += part.rows->first_row;
      options.batch_layout = layout_of(*part.rows, graph_, batch_offset_);
    }
    Lowered lowered = lower(part.graph, options);
    std::map<int, int> shared;
    for (int buffer = 0; buffer < std::ssize(lowered.buffers); ++buffer) {
      const Range range = lowered.buffers[buffer].range;
      if (range.space != Space::kState || range.state < std::ssize(graph_.states())) continue;
      const StateSpec& spec = part.graph.states()[range.state];
      const int holder = without_copy(lowered, buffer);
      shared[holder] = carried(spec.name, spec.type);
      // Within the part it passes for an output, which any stage may store.
      lowered.buffers[holder].range = {Space::kOutput, 0, 0, range.bytes};
    }
    const auto first = static_cast<int>(linked_.buffers.size());
    for (Task& task : make_tasks(lowered, options)) {
      for (BufferUse& use : task.uses) {
        use.buffer = shared.contains(use.buffer) ? shared.at(use.buffer) : use.buffer + first;
      }
      tasks_.push_back(std::move(task));
    }
    for (BufferInfo& info : lowered.buffers) {
      if (info.range.space == Space::kBatch)
        info.range.offset += part.rows ? part.rows->header : batch_offset_;
      linked_.buffers.push_back(info);
    }
    for (int id : part.spilled) spill(id, *part.rows);
    linked_.plan = std::move(lowered.plan);
  }

  std::vector<Task> tasks() && { return std::move(tasks_); }

 private:
  int carried(const std::string& name, const TensorType& type) {
    const auto [entry, is_new] = carried_.try_emplace(name, linked_.buffers.size());
    if (is_new) linked_.buffers.push_back({type.dtype, type.elements(), {.bytes = type.bytes()}});
    return entry->second;
  }

  void spill(int id, const MicroBatch& rows) {
    const TensorType& type = graph_[id].type;
    const int64_t row_bytes = type.bytes() / type.dims[0];
    const int from = carried_.at(carried_name(id, rows.header / kHeaderBytes));
    const int to = carried(carried_name(id), type);
    Task& task = tasks_.emplace_back();
    task.work =
        Copy{Copy::Direction::kWithinDevice, rows.rows * row_bytes, rows.first_row * row_bytes};
    task.uses = {{from, true, false}, {to, false, true}};
    task.source = graph_[id].source;
  }

  const Graph& graph_;
  int64_t batch_offset_;
  Lowered& linked_;
  std::map<std::string, int> carried_;
  std::vector<Task> tasks_;
};

}  // namespace

std::vector<Task> make_micro_batch_tasks(const Graph& graph, const CompileOptions& options,
                                         Lowered& linked) {
  const std::vector<MicroBatch> pieces = cut_rows(graph.row_capacity(), options.micro_batches);
  const int64_t batch_offset = std::ssize(pieces) * kHeaderBytes;
  Linker linker(graph, batch_offset, linked);
  for (const Part& part : Cutter(graph, pieces).run()) linker.add(part, options);
  // The last part has all the effects, and so the outputs.
  linked.plan.states = graph.states();
  linked.plan.micro_batches = pieces;
  linked.plan.batch_offset = batch_offset;
  return std::move(linker).tasks();
}

}  // namespace lockstep
