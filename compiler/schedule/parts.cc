#include "compiler/schedule/parts.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/passes/analysis.h"

namespace lockstep {
namespace {

using namespace primitive;

constexpr int64_t kMaxParts = 256;

bool keeps_to_its_rows(const Node& node) {
  return only_moves(node) || node.is<Input, Constant, Random, BagSize, Concat, Map, Reduce, Matmul,
                                     SliceMatmul, Lookup, Output>();
}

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

  // Builds the last part first, so that each part knows which of its values later parts read.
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
    if (node.type.batched() && !keeps_to_its_rows(node)) {
      throw InputError("strategy.micro_batches cannot be used with {}, which needs the whole batch",
                       quote(node.source));
    }
    bool arrives = node.as<State>() && (graph_.spec_of(id).offloaded || graph_.spec_of(id).shard);
    for (int input : node.inputs) {
      const bool ends_pass = graph_[input].type.batched() && !node.type.batched();
      passes_[id] = std::max(passes_[id], passes_[input] + (ends_pass ? 1 : 0));
      arrives = arrives || transient_[input];
    }
    transient_[id] = arrives && passes_[id] == 0 && !node.type.batched();
    all_passes_ = std::max(all_passes_, passes_[id] + (node.type.batched() ? 1 : 0));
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
      if (node.type.batched() && passes_[id] == part.passes) {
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
      if (!node.type.batched() && !is_partial(graph_, node) && passes_[id] == part.passes) {
        carry(carried_name(id), compute(part, id));
      }
    }
    for (int id = 0; part.passes == all_passes_ && id < graph_.size(); ++id) {
      if (graph_[id].is_effect()) compute(part, id);
    }
  }

  bool belongs_in(const Part& part, int id) const {
    const Node& node = graph_[id];
    if (node.type.batched()) return part.rows != nullptr;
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
      const auto inputs = map_each(node.inputs, [&](int input) { return part.values.at(input); });
      TensorType type = node.type;
      if (type.batched()) type.dims[0] = part.graph.row_capacity();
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

}  // namespace

std::vector<Part> cut_into_parts(const Graph& graph, const std::vector<MicroBatch>& pieces) {
  return Cutter(graph, pieces).run();
}

std::string carried_name(int id, int64_t piece) { return fmt::format("carried/{}/{}", id, piece); }

}  // namespace lockstep
