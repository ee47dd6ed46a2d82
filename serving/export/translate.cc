#include "serving/export/translate.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "base/error.h"
#include "compiler/passes/analysis.h"
#include "core/graph.h"
#include "serving/export/served_builder.h"
#include "serving/export/served_tokens.h"

namespace lockstep {
namespace {

using namespace primitive;
using Kind = ServedOp::Kind;
using Value = ServedValue;
using Type = ServedValue::Type;

// For a program that names no batch size. Any will do, since the result takes any number of rows.
constexpr int64_t kNominalRows = 2;

Dims served_dims(const TensorType& type) {
  Dims dims = type.dims.empty() ? Dims{1} : type.dims;
  if (type.batched()) dims[0] = kAnySize;
  return dims;
}

// Every value is f32. A broadcast is put off until an operation needs all the elements.
class Translator {
 public:
  Translator(const Graph& graph, const SavedModel& saved, bool has_search)
      : graph_(graph),
        schema_(graph.schema()),
        saved_(saved),
        has_search_(has_search),
        values_(graph.size()) {
    for (int field = 0; field < std::ssize(schema_.sparse); ++field) {
      sparse_fields_[{schema_.sparse[field].ragged, schema_.sparse_column(field)}] = field;
    }
  }

  ServedModel run(int scores) && {
    std::vector<bool> needed(graph_.size());
    needed[scores] = true;
    for (int id = scores; id >= 0; --id) {
      if (!needed[id]) continue;
      for (const int input : values_read_by(graph_[id])) needed[input] = true;
    }
    // Whatever reads the batch goes first, so that there is an input to count the rows in.
    for (const bool first : {true, false}) {
      for (int id = 0; id <= scores; ++id) {
        node_ = &graph_[id];
        if (!needed[id] || reads_batch(*node_) != first) continue;
        values_[id] = std::visit([this](const auto& op) { return translate(op); }, node_->op);
      }
      if (!out_.has_inputs())
        throw InputError("the scores depend on no input, so nothing is served");
    }
    node_ = &graph_[scores];
    if (!node_->type.batched()) refuse("gives scores that are not one for each row");
    const Value all = whole(scores);
    const Value matrix = out_.reshape(all, {kAnySize, -element_count(all.dims)});
    return std::move(out_).finish(matrix);
  }

 private:
  struct Table {
    Value rows;
    Value keys;
  };

  static bool is_dense_input(const Node& node) {
    return node.as<Input>() && node.as<Input>()->section == Input::Section::kDense;
  }

  bool reads_batch(const Node& node) const {
    return node.is<Lookup, BagSize, Index>() || is_dense_input(node) ||
           (node.as<Slice>() && is_dense_input(graph_[node.inputs[0]]));
  }

  std::vector<int> values_read_by(const Node& node) const {
    if (reads_batch(node)) return {};
    return node.as<CustomGradient>() ? std::vector{node.inputs[0]} : node.inputs;
  }

  const Value& input(size_t i) const { return values_[node_->inputs[i]]; }
  Value whole_input(size_t i) { return whole(node_->inputs[i]); }

  Value whole(int id) {
    const TensorType& type = graph_[id].type;
    if (type.extent.is_list()) values_[id] = tokens_of(type.extent).for_each_token(values_[id]);
    return values_[id] = out_.expand(values_[id], served_dims(type));
  }

  ServedTokens& tokens_of(Extent extent) {
    if (!tokens_.contains(extent)) {
      const ListSpec& list = graph_.lists()[extent.list()];
      if (list.kind == ListSpec::Kind::kRepeats) {
        const Value one = out_.floats({1}, {1, 1});
        return tokens_.try_emplace(extent, out_, out_.expand(one, {kAnySize, list.max_length}))
            .first->second;
      }
      const int field = field_at(list.column, true);
      const Value present =
          out_.input(ServedInput::Kind::kWeights, field, "weights/" + schema_.sparse[field].name,
                     list.max_length + list.held);
      tokens_.try_emplace(extent, out_,
                          out_.slice(present, 1, list.held, list.max_length + list.held));
    }
    return tokens_.at(extent);
  }

  // [rows, max_length]
  Value ids_of_tokens(const BagSource& bag) {
    const ListSpec& list = graph_.lists()[bag.extent.list()];
    const int field = field_at(bag.column, true);
    const Value ids = out_.input(ServedInput::Kind::kIds, field,
                                 "ids/" + schema_.sparse[field].name, list.max_length + list.held);
    return out_.slice(ids, 1, bag.shift, bag.shift + list.max_length);
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    throw InputError(
        "the model cannot be served, because {} {}. For a Paddle program, name other "
        "paddle.scores, or use --format paddle-params",
        quote(node_->source, 200), reason);
  }

  void require_own_rows() const {
    if (graph_[node_->inputs[0]].type.batched() && !node_->type.batched()) refuse(kMixesRows);
  }

  Value dense_columns(int64_t begin, int64_t end) {
    std::vector<Value> pieces;
    int64_t first = 0;
    for (int index = 0; index < std::ssize(schema_.dense); ++index) {
      const DenseField& field = schema_.dense[index];
      const int64_t from = std::max<int64_t>(begin - first, 0);
      const int64_t to = std::min<int64_t>(end - first, field.width);
      first += field.width;
      if (from >= to) continue;
      const Value values =
          out_.input(ServedInput::Kind::kDense, index, "dense/" + field.name, field.width);
      pieces.push_back(out_.slice(values, 1, from, to));
    }
    return out_.concat(pieces, 1);
  }

  int field_at(int column, bool ragged) const {
    return std::prev(sparse_fields_.upper_bound({ragged, column}))->second;
  }

  Value ids_of(int index) {
    const SparseField& field = schema_.sparse[index];
    return out_.input(ServedInput::Kind::kIds, index, "ids/" + field.name,
                      field.ragged ? kAnySize : field.width);
  }

  Value weights_of(int index) {
    return out_.input(ServedInput::Kind::kWeights, index, "weights/" + schema_.sparse[index].name,
                      kAnySize);
  }

  // The part of the state that a bag reads.
  const Table& table_of(const StateSpec& whole, const BagSource& bag, const SparseField& field) {
    StateSpec spec{whole.name, whole.type, whole.role, whole.initializer};
    int64_t first_row = 0;
    for (const StatePart& part : whole.parts) {
      if (std::exchange(first_row, first_row + part.rows) != bag.first_row) continue;
      spec.name = part.name;
      spec.type.dims[0] = part.rows;
      break;
    }
    expect(!whole.parts.empty() || bag.first_row == 0, "a stacked table has no parts");
    if (!field.keyed) return tables_[spec.name] = {stored(spec)};
    const auto [entry, is_new] = tables_.try_emplace(spec.name);
    if (is_new) {
      SavedModel::GrownTable grown = saved_.grown_table(spec.name, spec.type.dims[1]);
      if (has_search_) grown.keys.type.dims.pop_back();
      entry->second.rows = out_.stored(grown.rows);
      entry->second.keys = out_.stored(grown.keys);
    }
    return entry->second;
  }

  Value stored(const StateSpec& spec) {
    const auto [entry, is_new] = stored_.try_emplace(spec.name);
    if (is_new) entry->second = out_.stored(saved_.tensor(spec));
    return entry->second;
  }

  // Each id's row, and 1 if it is a key. Otherwise any row, and 0.
  std::pair<Value, Value> find(const Value& keys, const Value& ids) {
    if (has_search_) {
      const Value below = out_.add(Kind::kSearch, {keys, ids}, Type::kInt64, ids.dims, {0});
      const Value up_to = out_.add(Kind::kSearch, {keys, ids}, Type::kInt64, ids.dims, {1});
      const Value last = out_.number(static_cast<double>(keys.dims[0] - 1), ids);
      return {out_.map(Kind::kMin, {below, last}), out_.less(below, up_to)};
    }
    const Value wanted = out_.reshape(ids, {kAnySize, ids.dims[1], 1});
    const Value places = out_.binary_search(keys, wanted);
    const Value found = out_.equal(out_.keys_at(keys, places), wanted);
    return {out_.reshape(places, ids.dims), out_.reshape(found, ids.dims)};
  }

  // [rows, width], or [tokens, width] for a list.
  Value pooled(const StateSpec& spec, const BagSource& bag) {
    const int index = field_at(bag.column, bag.ragged);
    const SparseField& field = schema_.sparse[index];
    const Table& table = table_of(spec, bag, field);
    const bool pools = bag.ragged && bag.extent.is_rows();
    Value ids = bag.extent.is_list() ? ids_of_tokens(bag) : ids_of(index);
    if (!bag.ragged) {
      const int position = (bag.column - schema_.sparse_column(index)) / field.words();
      ids = out_.slice(ids, 1, position, position + 1);
    }
    std::optional<Value> weights;
    const auto scale_by = [&](const Value& factor) {
      weights = weights ? out_.map(Kind::kMul, {*weights, factor}) : factor;
    };
    if (pools) scale_by(weights_of(index));
    if (bag.padding_id >= 0) {
      scale_by(out_.differs(ids, out_.number(static_cast<double>(bag.padding_id), ids)));
    }
    if (field.keyed) {
      const auto [places, found] = find(table.keys, ids);
      ids = places;
      scale_by(found);
    }
    const int64_t length = ids.dims[1];
    const int64_t width = table.rows.dims[1];
    Value rows = out_.add(Kind::kRows, {table.rows, ids}, Type::kFloat, {kAnySize, length, width});
    if (weights) rows = out_.map(Kind::kMul, {rows, out_.reshape(*weights, {kAnySize, length, 1})});
    if (bag.extent.is_list()) return out_.regroup(rows, {kAnySize, width});
    if (pools) rows = out_.reduce(Kind::kReduceSum, rows, {1});
    return out_.reshape(rows, {kAnySize, width});
  }

  Value translate(const Lookup& op) {
    if (!graph_[node_->inputs[0]].is<State>()) refuse("reads a table that another rank sends");
    const StateSpec& table = graph_.spec_of(node_->inputs[0]);
    return out_.concat(map_each(op.bags, [&](const auto& bag) { return pooled(table, bag); }), 1);
  }

  Value translate(const BagSize& op) {
    const int field = field_at(op.column, true);
    const Value ids = out_.reduce(Kind::kReduceSum, weights_of(field), {1});
    // The primitive counts the words that the ids take in a batch.
    return out_.map(Kind::kMul, {ids, out_.number(schema_.sparse[field].words(), ids)});
  }

  // Only the ids of times are values. A Gather goes by the kind of its index.
  Value translate(const Index& op) {
    return op.what == IndexOf::kFingerprint ? ids_of_tokens(op.bag) : Value{};
  }

  Value translate(const Gather&) {
    const Index& index = *graph_[node_->inputs[1]].as<Index>();
    if (index.what == IndexOf::kLaterRow) refuse(kMixesRows);
    ServedTokens& tokens = tokens_of(index.bag.extent);
    if (index.what == IndexOf::kLastToken) return tokens.last(whole_input(0));
    return tokens.spread(whole_input(0), index.what == IndexOf::kPosition);
  }

  Value translate(const SegmentReduce& op) {
    return tokens_of(graph_[node_->inputs[0]].type.extent).reduce(op.reduction, whole_input(0));
  }

  Value translate(const Attention& op) {
    return tokens_of(node_->type.extent)
        .attend(op.rule, whole_input(op.kProjections),
                op.rule.buckets() > 0 ? whole_input(op.kBias) : Value{},
                op.rule.time_buckets > 0 ? input(op.kTimes) : Value{});
  }

  Value translate(const Input&) {
    if (!is_dense_input(*node_)) refuse(kMixesRows);
    return dense_columns(0, schema_.dense_columns());
  }

  Value translate(const State& op) { return stored(graph_.states()[op.index]); }

  Value translate(const Constant& op) {
    return out_.number(op.value, {.dims = served_dims(node_->type)});
  }

  Value translate(const Iota&) {
    std::vector<float> indexes(node_->type.elements());
    std::iota(indexes.begin(), indexes.end(), 0.0F);
    return out_.floats(indexes, node_->type.dims);
  }

  Value translate(const primitive::Random&) { refuse("draws random numbers"); }
  Value translate(const OneOf<CustomGradient, Broadcast> auto&) { return input(0); }
  Value translate(const Reshape&) { return out_.reshape(whole_input(0), served_dims(node_->type)); }

  Value translate(const Regroup&) { return out_.regroup(whole_input(0), served_dims(node_->type)); }

  Value translate(const Slice& op) {
    const int64_t end = op.begin + node_->type.dims[op.axis];
    if (reads_batch(*node_)) return dense_columns(op.begin, end);
    return out_.slice(whole_input(0), op.axis, op.begin, end);
  }

  Value translate(const Transpose& op) {
    return out_.transpose(input(0), {op.permutation.begin(), op.permutation.end()});
  }

  Value translate(const Concat& op) {
    return out_.concat(map_each(node_->inputs, [&](int id) { return whole(id); }), op.axis);
  }

  Value translate(const Reduce& op) {
    require_own_rows();
    Kind kind = Kind::kReduceSum;
    if (op.reduction == Reduction::kMax) kind = Kind::kReduceMax;
    if (op.reduction == Reduction::kMin) kind = Kind::kReduceMin;
    if (op.reduction == Reduction::kProduct) kind = Kind::kReduceProduct;
    return out_.reduce(kind, whole_input(0), {op.axes.begin(), op.axes.end()});
  }

  Value translate(const OneOf<Matmul, SliceMatmul> auto& op) {
    require_own_rows();
    const Dims swapped = node_->type.rank() == 2 ? Dims{1, 0} : Dims{0, 2, 1};
    const Value a = op.transpose_a ? out_.transpose(whole_input(0), swapped) : whole_input(0);
    const Value b = op.transpose_b ? out_.transpose(whole_input(1), swapped) : whole_input(1);
    return out_.add(Kind::kMatmul, {a, b}, Type::kFloat, served_dims(node_->type));
  }

  Value translate(const Map& op) {
    const Value x = input(0);
    const auto unary = [&](Kind kind) { return out_.map(kind, {x}); };
    const auto binary = [&](Kind kind) { return out_.map(kind, {x, input(1)}); };
    switch (op.op) {
      case ScalarOp::kCopy: return x;
      case ScalarOp::kNeg: return out_.map(Kind::kMul, {x, out_.number(-1, x)});
      case ScalarOp::kAbs: return unary(Kind::kAbs);
      case ScalarOp::kExp: return unary(Kind::kExp);
      case ScalarOp::kLog: return unary(Kind::kLog);
      case ScalarOp::kLog1p:
        return out_.map(Kind::kLog, {out_.map(Kind::kAdd, {x, out_.number(1, x)})});
      case ScalarOp::kSqrt: return unary(Kind::kSqrt);
      case ScalarOp::kTanh: return unary(Kind::kTanh);
      case ScalarOp::kSigmoid: return unary(Kind::kSigmoid);
      case ScalarOp::kSoftplus: return unary(Kind::kSoftplus);
      case ScalarOp::kRelu: return unary(Kind::kRelu);
      case ScalarOp::kFloor: return unary(Kind::kFloor);
      case ScalarOp::kCos: return unary(Kind::kCos);
      case ScalarOp::kErf: return unary(Kind::kErf);
      case ScalarOp::kIsFinite:
        return out_.less(unary(Kind::kAbs),
                         out_.number(std::numeric_limits<double>::infinity(), x));
      case ScalarOp::kAdd: return binary(Kind::kAdd);
      case ScalarOp::kSub: return binary(Kind::kSub);
      case ScalarOp::kMul: return binary(Kind::kMul);
      case ScalarOp::kDiv: return binary(Kind::kDiv);
      case ScalarOp::kPow: return binary(Kind::kPow);
      case ScalarOp::kMax: return binary(Kind::kMax);
      case ScalarOp::kMin: return binary(Kind::kMin);
      case ScalarOp::kLess: return out_.less(x, input(1));
      case ScalarOp::kEqual: return out_.equal(x, input(1));
      case ScalarOp::kSelect:
        return out_.map(Kind::kWhere,
                        {out_.cast(whole_input(0), Type::kBool), whole_input(1), whole_input(2)});
    }
    throw_bug("unknown scalar op");
  }

  Value translate(const OneOf<Communicate, ListEntries, SecondResult, Stack, AttentionGradient,
                              CandidateSoftmax, CandidateGradient, ScatterRows, UpdateRows,
                              TableCall, Assign, Output> auto&) {
    refuse(kMixesRows);
  }

  static constexpr const char* kMixesRows = "makes a row's score depend on the other rows";

  const Graph& graph_;
  const BatchSchema& schema_;
  const SavedModel& saved_;
  bool has_search_;
  ServedBuilder out_;
  std::vector<Value> values_;
  // By whether they are ragged, and their first column.
  std::map<std::pair<bool, int>, int> sparse_fields_;
  std::map<std::string, Value> stored_;
  std::map<std::string, Table> tables_;
  std::map<Extent, ServedTokens> tokens_;
  // The node being translated.
  const Node* node_ = nullptr;
};

}  // namespace

ServedModel translate(const Program& program, const SavedModel& saved, bool has_search) {
  Graph graph(program.schema(),
              program.lane_batch_size() > 0 ? program.lane_batch_size() : kNominalRows);
  program.build_served(graph);
  return Translator(graph, saved, has_search).run(find_output(graph, kScoresOutput).id);
}

}  // namespace lockstep
