#include "tests/runtime/random_program.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "base/error.h"
#include "compiler/autodiff.h"
#include "compiler/nn/functions.h"
#include "compiler/sequences.h"
#include "core/gap_bucket.h"
#include "core/graph.h"

namespace lockstep::test {
namespace {

using enum ScalarOp;

// In a row of a batched value, or in all of another.
constexpr int64_t kMostElements = 320;

// The standard's distributions differ between libraries, and these do not. Each draw has a
// statement of its own, or is in a braced list, so that all compilers draw in one order.
class Dice {
 public:
  explicit Dice(uint32_t seed) : generator_(seed) {}

  int64_t below(int64_t end) { return static_cast<int64_t>(generator_() % end); }
  bool one_in(int64_t count) { return below(count) == 0; }
  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  // Thin, odd, whole vectors, and just past them.
  int width() { return among({1, 1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 24, 32, 33, 64}); }

 private:
  std::mt19937 generator_;
};

int64_t size_in_row(Tensor x) { return x.type().elements() / (x.type().batched() ? x.dim(0) : 1); }
int first_free_axis(Tensor x) { return x.type().batched() ? 1 : 0; }
Tensor flat(Tensor x) { return reshape(x, {x.type().batched() ? x.dim(0) : 1, -1}); }

std::vector<int> axes_from(int first, int end) {
  std::vector<int> axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

class Generator {
 public:
  Generator(Graph& graph, uint32_t seed, bool smooth)
      : graph_(graph), dice_(seed), smooth_(smooth) {}

  void build() {
    for (int field = 0; field < std::ssize(graph_.schema().dense); ++field) {
      values_.push_back(dense_input(graph_, field));
    }
    for (int64_t left = bag_fields() == 0 ? 0 : 1 + dice_.below(2); left > 0; --left) {
      add_table();
    }
    if (bag_fields() < std::ssize(graph_.schema().sparse)) add_sequences();
    for (int64_t left = 1 + dice_.below(16); left > 0; --left) {
      graph_.set_source("op" + std::to_string(values_.size()));
      values_.push_back(within_size(operate(pick())));
    }
    graph_.set_source("loss");
    Tensor loss = softmax_loss_ ? softmax_loss_ : constant(graph_, 0);
    for (Tensor x : {values_.back(), pick(), pick()}) {
      const Tensor terms = dice_.one_in(2) ? x * x : x * partner(x);
      loss = loss + mean(terms, axes_from(0, terms.rank()));
    }
    output(kLossOutput, loss);
    for (int64_t i = dice_.below(3); i > 0; --i) output("output" + std::to_string(i), pick());
    update(Gradients(loss));
  }

 private:
  Tensor pick() {
    const int64_t reach = dice_.one_in(4) ? std::ssize(values_) : 2;
    return values_.rbegin()[dice_.below(std::min(reach, std::ssize(values_)))];
  }

  Tensor stored(const std::string& kind, const Dims& dims, StateRole role) {
    return state(graph_,
                 {kind + std::to_string(graph_.states().size()), {DType::kF32, dims}, role});
  }

  Tensor weights(const Dims& dims) {
    for (Tensor known : parameters_) {
      if (known.dims() == dims && dice_.one_in(3)) return known;
    }
    return parameters_.emplace_back(stored("weights", dims, StateRole::kParameter));
  }

  void add_table() {
    const std::vector<SparseField>& fields = graph_.schema().sparse;
    const bool stacks = dice_.one_in(2);
    std::vector<Bag> bags;
    int64_t rows = 0;
    for (int field = 0; field < bag_fields(); ++field) {
      if (field > 0 && dice_.one_in(4)) continue;
      for (int i = 0; i < fields[field].width; ++i) bags.push_back({field, i, stacks ? rows : 0});
      rows = stacks ? rows + fields[field].rows : std::max(rows, fields[field].rows);
    }
    const Tensor table = stored("table", {rows, dice_.width()}, StateRole::kParameter);
    tables_.push_back(table);
    if (dice_.one_in(3)) std::ranges::reverse(bags);
    const LookupOptions options{dice_.one_in(3) ? 1 : -1, !smooth_ && dice_.one_in(2)};
    if (dice_.one_in(2)) return values_.push_back(within_size(lookup(table, bags, options)));
    std::vector<Tensor> pooled;
    for (const Bag& bag : bags) {
      Tensor slot = lookup(table, {bag}, options);
      if (dice_.one_in(4)) slot = slot / map(kMax, {bag_size(graph_, bag), constant(graph_, 1)});
      pooled.push_back(reshape(slot, {slot.dim(0), 1, -1}));
    }
    values_.push_back(within_size(concat(pooled, 1)));
  }

  // Any sequences follow them.
  int bag_fields() const {
    return static_cast<int>(
        std::ranges::count(graph_.schema().sparse, 0, &SparseField::max_length));
  }

  // Operates on tokens for a while, and adds what it pools of them to the values.
  void add_sequences() {
    const int first = bag_fields();
    const int held = static_cast<int>(dice_.below(2));
    const Extent tokens = tokens_of(graph_, first, held);
    const bool shares = !tables_.empty() &&
                        tables_[0].dim(0) >= graph_.schema().sparse[first].rows && dice_.one_in(2);
    if (!shares)
      tables_.push_back(stored("table", {graph_.schema().sparse[first].rows, dice_.width()},
                               StateRole::kParameter));
    const Tensor table = shares ? tables_[0] : tables_.back();
    const Tensor of_rows = flat(values_.front());
    std::vector<Tensor> outer = std::exchange(
        values_, {to_tokens(of_rows, tokens), lookup_each(table, {first + 1}, tokens, held)});
    values_.push_back(lookup_each(table, {first}, tokens));
    const auto pick_tokens = [&] {
      const Tensor x = pick();
      return flat(x.type().batched() ? x : values_[2]);
    };
    for (int64_t left = 1 + dice_.below(5); left > 0; --left) {
      graph_.set_source("token op" + std::to_string(values_.size()));
      values_.push_back(within_size(dice_.one_in(2) ? operate(pick())
                                                    : along_sequence(pick_tokens(), first + 1)));
    }
    if (dice_.one_in(2)) add_softmax_loss(pick_tokens(), table, first, held);
    for (int left = 2; left > 0; --left) outer.push_back(pooled(pick_tokens()));
    values_ = std::move(outer);
  }

  Tensor along_sequence(Tensor x, int times) {
    const int64_t length = max_length_of(x);
    switch (dice_.below(7)) {
      case 0: return x + at_positions(weights({length, x.dim(1)}), x.type().extent);
      case 1: return softmax_over_tokens(x);
      case 2:
        return dice_.one_in(2) ? l2_normalize(x * x + 1)
                               : layer_norm_with_closed_gradient(gelu(x), 0.5);
      default: break;
    }
    AttentionRule rule{.heads = dice_.among({1, 1, 2, 3}),
                       .causal = !dice_.one_in(3),
                       .scale = 0.3,
                       .silu = dice_.one_in(2)};
    if (dice_.one_in(2))
      rule.position_buckets = static_cast<int>(gap_bucket(length - 1, 0, kPositionBucketBits)) + 1;
    if (dice_.one_in(3)) rule.time_buckets = kTimeBuckets;
    const Tensor projections =
        map(kTanh, {matmul(x, weights({x.dim(1), int64_t{3} * rule.heads *
                                                     dice_.among({1, 3, 4, 8, 20, 32})}))});
    return attention(projections, rule, rule.buckets() > 0 ? weights({rule.buckets()}) : Tensor{},
                     fingerprints(graph_, times, x.type().extent));
  }

  Tensor pooled(Tensor x) {
    switch (dice_.below(smooth_ ? 3 : 4)) {
      case 0: return mean_of_tokens(x);
      case 1: return last_token(x);
      case 2: return reduce_tokens(Reduction::kSum, x) / 4;
      default: return reduce_tokens(Reduction::kMax, x);
    }
  }

  void add_softmax_loss(Tensor x, Tensor table, int field, int held) {
    const Extent tokens = x.type().extent;
    const Extent drawn = drawn_ids(graph_, field);
    const Tensor queries = map(kTanh, {matmul(x, weights({x.dim(1), table.dim(1)}))});
    const Tensor positive = mean(queries * lookup_each(table, {field}, tokens, held), {1}, true);
    const Tensor keys = lookup_each(table, {field}, drawn) * weights({table.dim(1)});
    const Negatives negatives{keys, fingerprints(graph_, field, drawn), constant(graph_, -0.5)};
    softmax_loss_ = mean(
        candidate_loss(queries, positive, fingerprints(graph_, field, tokens, held), negatives),
        {0, 1});
  }

  Tensor within_size(Tensor x) {
    if (size_in_row(x) <= kMostElements) return x;
    return slice(flat(x), 1, 0, kMostElements - dice_.below(2));
  }

  // With `rank` axes beside any rows.
  Tensor folded(Tensor x, int64_t rank) {
    Dims dims = x.type().batched() ? Dims{x.dim(0)} : Dims{};
    int64_t left = size_in_row(x);
    for (; rank > 1; --rank) {
      int64_t dim = 1 + dice_.below(9);
      while (left % dim != 0) --dim;
      dims.push_back(dim);
      left /= dim;
    }
    if (rank > 0 || left > 1) dims.push_back(left);
    return reshape(x, dims);
  }

  // `x` must have an axis beside any rows.
  int free_axis(Tensor x) {
    return first_free_axis(x) + static_cast<int>(dice_.below(x.rank() - first_free_axis(x)));
  }

  std::vector<int> some_free_axes(Tensor x) {
    std::vector<int> axes = axes_from(first_free_axis(x), x.rank());
    std::erase_if(axes, [&](int) { return dice_.one_in(2); });
    return axes;
  }

  // Something that broadcasts against `x`.
  Tensor partner(Tensor x) {
    Dims dims = x.dims();
    if (x.type().batched()) dims[0] = 1;
    switch (dice_.below(9)) {
      case 0: return constant(graph_, dice_.among({0.0, 1.0, 1.0, -0.3, 2.0}));
      case 1: return mean(x, some_free_axes(x), true);
      case 2: return x.type().batched() ? mean(x, {0}, true) : x;
      case 3: return random_uniform(graph_, x.type(), dice_.below(3));
      case 4: return reshape(iota(graph_, size_in_row(x)), dims) / kMostElements;
      case 5:
      case 6: return fitted(pick(), x);
      default:
        for (int axis : some_free_axes(x)) dims[axis] = 1;
        return weights(dims);
    }
  }

  Tensor fitted(Tensor other, Tensor x) {
    if (other.type().batched() && !x.type().batched()) other = mean(other, {0});
    Dims dims = x.dims();
    if (x.type().batched() && !other.type().batched()) dims[0] = 1;
    const int64_t spare = size_in_row(other) - size_in_row(x);
    if (spare < 0) {
      std::fill(dims.begin() + first_free_axis(x), dims.end(), 1);
      return reshape(mean(flat(other), {1}), dims);
    }
    const int64_t begin = dice_.below(spare + 1);
    return reshape(slice(flat(other), 1, begin, begin + size_in_row(x)), dims);
  }

  Tensor unary(Tensor x) {
    switch (dice_.below(smooth_ ? 4 : 8)) {
      case 0: return map(dice_.among({kNeg, kTanh, kSigmoid, kSoftplus, kCos}), {x});
      case 1: return map(dice_.among({kLog, kLog1p, kSqrt}), {x * x + 0.5});
      case 2: return map(kExp, {map(kTanh, {x})});
      case 3: return cast(map(kTanh, {cast(x, DType::kF64)}) * x, DType::kF32);
      case 4: return map(dice_.among({kAbs, kRelu, kRelu}), {x});
      case 5: return x - map(dice_.among({kFloor, kIsFinite}), {x});
      case 6: return x * stop_gradient(map(kSigmoid, {x}));
      default:
        if (!dice_.one_in(3)) return map(kRelu, {x});
        return cast(cast(x, dice_.among({DType::kBF16, DType::kF16})), DType::kF32);
    }
  }

  Tensor binary(Tensor a) {
    Tensor b = partner(a);
    if (dice_.one_in(3)) std::swap(a, b);
    switch (dice_.below(smooth_ ? 5 : 7)) {
      case 0: return a / (b * b + 1);
      case 1: return map(kPow, {map(kSigmoid, {a}) + 0.5, map(kTanh, {b})});
      case 5: return map(dice_.among({kMax, kMin}), {a, b});
      case 6: return select(a < b, a * 0.5, b);
      default: return map(dice_.among({kAdd, kSub, kMul}), {a, b});
    }
  }

  Tensor transposed(Tensor x) {
    std::vector<int> order = axes_from(0, x.rank());
    for (int axis = first_free_axis(x); axis < x.rank(); ++axis) {
      std::swap(order[axis], order[free_axis(x)]);
    }
    return transpose(x, order);
  }

  Tensor sliced(Tensor x, int axis) {
    const int64_t begin = dice_.below(x.dim(axis));
    return slice(x, axis, begin, begin + 1 + dice_.below(x.dim(axis) - begin));
  }

  Tensor joined(Tensor x) {
    const int axis = free_axis(x);
    std::vector<Tensor> pieces;
    // Slices that follow each other, as passes like to find.
    for (int64_t begin = 0, end = 0; end < x.dim(axis); begin = end) {
      end = begin + 1 + dice_.below(x.dim(axis) - begin);
      const Tensor piece = slice(x, axis, begin, end);
      pieces.push_back(dice_.one_in(4) ? unary(piece) : piece);
      if (dice_.one_in(4)) pieces.push_back(broadcast(partner(piece), piece.type()));
      if (dice_.one_in(6)) pieces.push_back(sliced(x, axis));
    }
    return concat(pieces, axis);
  }

  // The same columns of many slots, with other values among them, as imported programs join them.
  Tensor regrouped(Tensor x) {
    const int64_t slots = 31 + dice_.below(5);
    const int64_t pitch = 1 + dice_.below(4);
    const int64_t spare = dice_.below(3);
    const Tensor matrix = matmul(flat(x), weights({size_in_row(x), slots * pitch + spare}));
    const Tensor shared = sliced(slice(flat(x), 1, 0, std::min<int64_t>(size_in_row(x), 2)), 1);
    std::vector<std::pair<int64_t, int64_t>> pattern(1 + dice_.below(3));
    for (auto& [begin, width] : pattern) {
      begin = dice_.below(pitch + spare);
      width = dice_.below(std::min(pitch, pitch + spare - begin) + 1);
    }
    std::vector<Tensor> pieces(dice_.below(2), shared);
    const bool maps = dice_.one_in(2);
    // One slot may break the pattern.
    const int64_t odd = dice_.below(4 * slots);
    for (int64_t slot = 0; slot < slots; ++slot) {
      for (const auto& [begin, width] : pattern) {
        const int64_t first = slot * pitch + begin;
        const Tensor piece = width == 0 ? shared : slice(matrix, 1, first, first + width);
        const bool mapped = maps && begin % 2 == 0;
        pieces.push_back(mapped ? map(slot == odd ? kCos : kTanh, {piece + 1}) - piece : piece);
      }
      if (slot == odd && !maps) pieces.push_back(shared);
    }
    return concat(pieces, 1);
  }

  Tensor reduced(Tensor x) {
    std::vector<int> axes = some_free_axes(x);
    const bool keeps = dice_.one_in(2);
    switch (dice_.below(smooth_ ? 4 : 5)) {
      case 0:
        if (x.type().batched()) axes.push_back(0);
        return mean(x, axes, keeps);
      case 1: return reduce(Reduction::kProduct, 1 + 0.05 * map(kTanh, {x}), axes, keeps);
      case 4: return reduce(dice_.among({Reduction::kMax, Reduction::kMin}), x, axes, keeps);
      default: return mean(x, axes, keeps);
    }
  }

  Tensor layer(Tensor x) {
    x = x.type().batched() ? flat(x) : folded(x, 2);
    const bool turns_x = !x.type().batched() && dice_.one_in(2);
    const bool turns_weights = dice_.one_in(3);
    const int64_t depth = x.dim(turns_x ? 0 : 1);
    const int64_t width = dice_.width();
    Tensor y = matmul(x, weights(turns_weights ? Dims{width, depth} : Dims{depth, width}), turns_x,
                      turns_weights);
    if (!dice_.one_in(3)) y = y + weights({width});
    return dice_.one_in(3) ? y : map(smooth_ ? kTanh : kRelu, {y});
  }

  Tensor product(Tensor x) {
    const Tensor other = pick();
    if (!x.type().batched()) return layer(x);
    if (other.type().batched() && size_in_row(x) * size_in_row(other) < 2000 && dice_.one_in(3)) {
      const Tensor rows = map(kMax, {global_rows(graph_), constant(graph_, 1)});
      return matmul(flat(x), flat(other), true) / rows;
    }
    x = folded(x, 2);
    if (dice_.one_in(3)) return matmul(x, weights({x.dim(2), 1 + dice_.below(9)}));
    if (dice_.one_in(2)) return matmul(x, x, false, true) / static_cast<double>(x.dim(2));
    const Tensor y = sliced(unary(x), 2);
    const bool turns_x = dice_.one_in(2);
    const bool turns_y = dice_.one_in(2);
    const double depth = static_cast<double>(x.dim(1));
    const auto turned = [](Tensor z, bool turns) { return turns ? transpose(z, {0, 2, 1}) : z; };
    x = turned(x, !turns_x);
    return matmul(x, turned(y, turns_y), turns_x, turns_y) / depth;
  }

  Tensor operate(Tensor x) {
    if (x.rank() == first_free_axis(x) || dice_.one_in(2)) x = folded(x, 1 + dice_.below(3));
    switch (dice_.below(15)) {
      case 0:
      case 1: return unary(x);
      case 2:
      case 3:
      case 4: return binary(x);
      case 5: return transposed(x);
      case 6: return sliced(x, free_axis(x));
      case 7: return dice_.one_in(4) ? regrouped(x) : joined(x);
      case 8: {
        const Tensor other = pick();
        if (other.type().batched() != x.type().batched()) return x + fitted(other, x);
        return concat({flat(x), flat(other)}, 1);
      }
      case 9: return reduced(x);
      case 10: return product(x);
      case 11: return folded(reduced(x), dice_.below(2));
      case 12: return layer(layer(x));
      default: return layer(x);
    }
  }

  void update_dense(Tensor parameter, Tensor gradient) {
    if (smooth_ || dice_.one_in(2)) return assign(parameter, parameter - gradient);
    const Tensor velocity = stored("velocity", parameter.dims(), StateRole::kOptimizer);
    if (dice_.one_in(3)) {
      gradient = gradient / map(kSqrt, {1 + sum(flat(gradient * gradient), {0, 1})});
    }
    const Tensor next = 0.9 * velocity + gradient;
    assign(velocity, next);
    assign(parameter, parameter - (dice_.one_in(3) ? velocity : next));
  }

  void update_table(Tensor table, const RowGradient& gradient) {
    using Tensors = std::vector<Tensor>;
    if (dice_.one_in(4)) return update_dense(table, to_dense(gradient));
    if (smooth_ || dice_.one_in(3)) {
      return update_rows({table}, gradient, {}, [](const Tensors& x, Tensor g, const Tensors&) {
        return Tensors{x[0] - g};
      });
    }
    const bool row_wise = dice_.one_in(2);
    const Tensor squares =
        stored("squares", {table.dim(0), row_wise ? 1 : table.dim(1)}, StateRole::kOptimizer);
    const auto rule = [&](const Tensors& x, Tensor g, const Tensors& scalars) {
      const Tensor total = x[1] + (row_wise ? scalars[1] : g * g);
      return Tensors{x[0] - scalars[0] * g / map(kSqrt, {total + 2}), total};
    };
    update_rows({table, squares}, gradient, {1 / (1 + cast(step_counter(graph_), DType::kF32))},
                rule, row_wise);
  }

  void update(const Gradients& gradients) {
    graph_.set_source("update");
    for (Tensor parameter : parameters_) {
      if (const Tensor gradient = gradients.dense(parameter)) update_dense(parameter, gradient);
    }
    for (Tensor table : tables_) {
      const RowGradient gradient = gradients.rows(table);
      if (!gradient.terms.empty()) update_table(table, gradient);
    }
    if (smooth_ || dice_.one_in(2)) return;
    Tensor watched = pick();
    if (watched.type().batched()) watched = sum(watched, {0});
    const Tensor average = stored("average", watched.dims(), StateRole::kParameter);
    assign(average, dice_.one_in(2) ? watched : average + watched);
  }

  Graph& graph_;
  Dice dice_;
  bool smooth_;
  std::vector<Tensor> values_;
  std::vector<Tensor> parameters_;
  std::vector<Tensor> tables_;
  Tensor softmax_loss_;
};

}  // namespace

RandomProgram::RandomProgram(uint32_t seed, bool smooth) : seed_(seed), smooth_(smooth) {
  Dice dice(~seed);
  schema_.dense.resize(1 + dice.below(3));
  for (DenseField& field : schema_.dense) field.width = dice.width();
  schema_.sparse.resize(dice.below(6));
  for (SparseField& field : schema_.sparse) {
    field.rows = dice.among({2, 7, 50});
    field.ragged = dice.one_in(2);
    field.weighted = field.ragged && dice.one_in(4);
    field.width = field.ragged ? 1 : dice.among({1, 1, 3});
  }
  if (!has_sequences()) return;
  const SparseField sequence{.rows = dice.among({2, 7, 50}),
                             .ragged = true,
                             .max_length = dice.among({1, 3, 9, 40, 70}),
                             .parallel_to = "first"};
  schema_.sparse.insert(schema_.sparse.end(), 2, sequence);
}

void RandomProgram::build(Graph& graph, Mode) const { Generator(graph, seed_, smooth_).build(); }

Graph RandomProgram::graph(int64_t row_capacity) const {
  Graph graph(schema_, row_capacity, list_sizes());
  build(graph, Mode::kTrain);
  return graph;
}

std::map<std::string, Array> RandomProgram::states() const {
  std::mt19937 generator(seed_);
  std::map<std::string, Array> values;
  const Graph built = graph(1);
  for (const StateSpec& spec : built.states()) {
    if (spec.role == StateRole::kControl) continue;
    const Dims& dims = spec.type.dims;
    // So that values keep their size from layer to layer.
    const double most = spec.name.starts_with("weights") && dims.size() == 2
                            ? std::min(1.0, 2 / std::sqrt(std::ranges::max(dims)))
                            : 1;
    values[spec.name] = Array::random(dims, generator, -most, most);
  }
  return values;
}

Rows RandomProgram::rows(int64_t first, int64_t end) const {
  Rows rows{end - first};
  for (const DenseField& field : schema_.dense) rows.dense.push_back({{rows.count, field.width}});
  rows.ids.resize(schema_.sparse.size());
  if (has_sequences()) {
    Dice dice(seed_);
    rows.drawn.resize(dice.among({1, 5, 64, 70}));
    for (uint32_t& id : rows.drawn) id = dice.below(schema_.sparse.back().rows);
  }
  for (int64_t row = first; row < end; ++row) {
    Dice dice(static_cast<uint32_t>(seed_ * 7919 + row));
    const auto number = [&] { return static_cast<float>(dice.below(1 << 20)) / (1 << 19) - 1; };
    for (Array& field : rows.dense) {
      for (int64_t j = 0; j < field.dims[1]; ++j) field.values.push_back(number());
    }
    const int64_t length = has_sequences() ? dice.below(dice.one_in(12) ? kLongestSequence : 6) : 0;
    for (size_t i = 0; i < schema_.sparse.size(); ++i) {
      const SparseField& field = schema_.sparse[i];
      std::vector<uint32_t>& words = rows.ids[i].emplace_back();
      const int64_t count =
          field.max_length > 0 ? length : (field.ragged ? dice.below(7) : field.width);
      for (int64_t left = count; left > 0; --left) {
        words.push_back(dice.below(field.rows));
        if (field.weighted) words.push_back(std::bit_cast<uint32_t>(number()));
      }
    }
  }
  return rows;
}

std::vector<uint32_t> seeds(uint32_t usual) {
  uint32_t first = 0;
  uint32_t last = usual - 1;
  if (const char* range = std::getenv("LOCKSTEP_SEEDS")) {
    expect(std::sscanf(range, "%u-%u", &first, &last) == 2 && first <= last,
           "LOCKSTEP_SEEDS is FIRST-LAST");
  }
  std::vector<uint32_t> all(last - first + 1);
  std::iota(all.begin(), all.end(), first);
  for (uint32_t i = 0; std::getenv("LOCKSTEP_SEEDS") == nullptr && i < usual / 2; ++i) {
    all.push_back(RandomProgram::kFirstWithSequences + i);
  }
  return all;
}

}  // namespace lockstep::test
