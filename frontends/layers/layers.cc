#include "frontends/layers/layers.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/suggest.h"
#include "core/graph.h"
#include "job/frozen.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

// Each field of a model has a limit, but they multiply.
constexpr size_t kMaxParameters = 4096;

Initializer uniform_for(int64_t inputs) {
  const double bound = 1 / std::sqrt(static_cast<double>(inputs));
  return {Initializer::Kind::kUniform, -bound, bound};
}

// Those of `usable` that `names` lists, in its order, or all if it lists none.
template <typename Field>
std::vector<int> choose(const Names& names, const std::vector<Field>& fields,
                        const std::vector<int>& usable, const char* kind) {
  if (usable.empty()) throw InputError("the job has no data.{} to read", kind);
  if (names.empty()) return usable;
  std::vector<std::string> known;
  std::map<std::string_view, int> by_name;
  for (const int field : usable) {
    known.push_back(fields[field].name);
    by_name.emplace(fields[field].name, field);
  }
  std::vector<int> chosen;
  std::set<int> seen;
  for (const std::string& name : names) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) {
      throw InputError("data.{} does not list {}. {}", kind, quote(name), suggest(name, known));
    }
    if (!seen.insert(found->second).second) throw InputError("it lists {} twice", quote(name));
    chosen.push_back(found->second);
  }
  return chosen;
}

}  // namespace

const Model& Layers::model() const { return job_.model(); }

std::vector<int> Layers::sparse_named(const Names& names, const std::vector<int>& usable,
                                      const char* kind) const {
  return choose(names, graph_.schema().sparse, usable, kind);
}

std::vector<int> Layers::dense_named(const Names& names) const {
  return choose(names, graph_.schema().dense, dense_fields(), "dense");
}

void Layers::begin_member(int member) {
  member_ = member;
  prefix_ = member == 0 ? "" : fmt::format("member{}/", member);
}

Tensor Layers::parameter(const std::string& name, const Dims& dims,
                         const Initializer& initializer) {
  if (++parameters_made_ > kMaxParameters) {
    throw InputError("the model has over {} weight tensors, which is the limit; use fewer layers",
                     kMaxParameters);
  }
  const TensorType type{DType::kF32, dims};
  const Tensor weights = state(graph_, {prefix_ + name, type, StateRole::kParameter, initializer});
  if (!is_frozen(job_, prefix_ + name)) parameters_.push_back(weights);
  return weights;
}

std::vector<int> Layers::dense_fields() const {
  std::vector<int> fields;
  for (int index = 0; index < std::ssize(graph_.schema().dense); ++index) {
    const DenseField& field = graph_.schema().dense[index];
    if (!field.is_label && !field.is_weight) fields.push_back(index);
  }
  return fields;
}

std::vector<int> Layers::slots() const {
  std::vector<int> fields;
  for (int index = 0; index < std::ssize(graph_.schema().sparse); ++index) {
    const SparseField& field = graph_.schema().sparse[index];
    if (!field.is_group && field.max_length == 0) fields.push_back(index);
  }
  return fields;
}

std::vector<int> Layers::sequences() const {
  std::vector<int> fields;
  for (int index = 0; index < std::ssize(graph_.schema().sparse); ++index) {
    const SparseField& field = graph_.schema().sparse[index];
    if (field.max_length > 0 && !field.holds_times) fields.push_back(index);
  }
  return fields;
}

Tensor Layers::dense_values(const std::vector<int>& fields) {
  if (fields.empty()) return {};
  return concat(map_each(fields, [&](int field) { return dense_input(graph_, field); }), 1);
}

Tensor Layers::trained_table(const StateSpec& spec, bool frozen) {
  const Tensor weights = state(graph_, spec);
  if (!frozen && std::ranges::count(parameters_, weights.id, &Tensor::id) == 0)
    parameters_.push_back(weights);
  return weights;
}

Tensor Layers::named_table(const SparseField& field, int64_t width,
                           const Initializer& initializer) {
  const std::string name = "embedding/" + field.table;
  const int64_t rows = field.keyed ? 1 : field.rows;
  const bool frozen = is_frozen(job_, name);
  const StateSpec spec{.name = name,
                       .type = {DType::kF32, {rows, width}},
                       .initializer = initializer,
                       .parts = {{name, rows}},
                       .frozen = frozen && field.keyed};
  const auto known = std::ranges::find(graph_.states(), spec.name, &StateSpec::name);
  if (known != graph_.states().end() && known->type != spec.type) {
    throw InputError(
        "it reads the table {} with a width of {}, and an earlier layer with {}; make them equal",
        quote(field.table), width / model().ensemble(), known->type.dims[1] / model().ensemble());
  }
  return trained_table(spec, frozen);
}

Tensor Layers::look_up(const std::string& name, const std::vector<int>& slots, int64_t width,
                       const Initializer& initializer) {
  // Slots that grow, and those that are frozen, are stacked apart from the others.
  std::map<std::pair<bool, bool>, std::vector<size_t>> stacks;
  Tensors pooled(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    const SparseField& field = graph_.schema().sparse[slots[i]];
    if (field.table.empty()) {
      stacks[{is_frozen(job_, name + "/" + field.name), field.keyed}].push_back(i);
    } else {
      pooled[i] = lookup(named_table(field, width, initializer), {{slots[i]}});
    }
  }
  for (const auto& [kind, places] : stacks) {
    const auto [frozen, growing] = kind;
    const bool has_twin = growing && stacks.contains({frozen, false});
    StateSpec table{.name = name + (has_twin ? " (growing)" : "") + (frozen ? " (frozen)" : ""),
                    .initializer = initializer,
                    .frozen = frozen && growing};
    std::vector<Bag> bags;
    int64_t rows = 0;
    for (const size_t place : places) {
      const SparseField& field = graph_.schema().sparse[slots[place]];
      bags.push_back({.field = slots[place], .first_row = rows});
      table.parts.push_back({name + "/" + field.name, growing ? 1 : field.rows});
      rows += table.parts.back().rows;
    }
    table.type.dims = {rows, width};
    const Tensor all = lookup(trained_table(table, frozen), bags);
    if (places.size() == slots.size()) return reshape(all, {all.dim(0), std::ssize(slots), width});
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      pooled[places[i]] = slice(all, 1, i * width, (i + 1) * width);
    }
  }
  return reshape(concat(pooled, 1), {graph_.row_capacity(), std::ssize(slots), width});
}

Tensor Layers::embeddings(const std::string& name, const std::vector<int>& slots, int64_t width,
                          const Initializer& initializer) {
  if (slots.empty()) return {};
  graph_.set_source(name);
  Tensor& all = lookups_[name];
  if (!all) all = look_up(name, slots, width * model().ensemble(), initializer);
  return own_part(all);
}

Tensor Layers::each_embedding(int field, Extent list, int64_t width, const Initializer& initializer,
                              int shift) {
  const Tensor table =
      named_table(graph_.schema().sparse[field], width * model().ensemble(), initializer);
  const Tensor all = lookup_each(table, {field}, list, shift);
  // Targets and negatives are not inputs, so they are never dropped.
  const bool is_input = shift == 0 && graph_.lists()[list.list()].kind == ListSpec::Kind::kTokens;
  return is_input ? own_part(all) : all;
}

Tensor Layers::own_part(Tensor all) {
  const int64_t width = all.dim(-1) / model().ensemble();
  const Tensor own = slice(all, -1, member_ * width, (member_ + 1) * width);
  TensorType each_vector = own.type();
  each_vector.dims.back() = 1;
  return dropped(own, each_vector, model().embedding_dropout());
}

Tensor Layers::weights(const std::string& name, int64_t inputs, int64_t width) {
  return parameter(name + "/weight", {inputs, width}, uniform_for(inputs));
}

Tensor Layers::linear(const std::string& name, Tensor x, int64_t width) {
  graph_.set_source(name);
  const Tensor product = matmul(x, weights(name, x.dim(1), width));
  return product + parameter(name + "/bias", {width}, uniform_for(x.dim(1)));
}

Tensor Layers::first_steps_momentum() const {
  return training_ ? 1 / (step_counter(graph_) + 1) : Tensor{};
}

Tensor Layers::activated(const std::string& name, Layer::Activation activation, Tensor x) {
  switch (activation) {
    case Layer::NONE: return x;
    case Layer::RELU: return map(ScalarOp::kRelu, {x});
    case Layer::SIGMOID: return map(ScalarOp::kSigmoid, {x});
    case Layer::TANH: return map(ScalarOp::kTanh, {x});
    case Layer::SILU: return silu(x);
    case Layer::SOFTMAX: return softmax(x, -1);
    case Layer::GELU: return gelu(x);
    case Layer::PRELU:
      return select(x > 0, x, x * parameter(name + "/slope", {x.dim(-1)}, {.a = 0.25}));
    case Layer::DICE: break;
  }
  const Layer::BatchNorm usual;
  const Tensor flat = flatten(x);
  const Tensor share =
      map(ScalarOp::kSigmoid, {standardized(name + "/dice", flat, usual.epsilon(), usual.momentum(),
                                            first_steps_momentum())});
  return reshape(flat * (share + (1 - share) * parameter(name + "/slope", {flat.dim(1)}, {})),
                 x.dims());
}

Tensor Layers::tower(const std::string& name, Tensor x, const std::vector<int64_t>& widths,
                     Layer::Activation activation) {
  for (size_t depth = 0; depth < widths.size(); ++depth) {
    const std::string layer = name + std::to_string(depth);
    x = linear(layer, x, widths[depth]);
    if (job_.model().batch_norm()) {
      const Layer::BatchNorm usual;
      x = batch_norm(layer + "/norm", x, usual.epsilon(), usual.momentum(), first_steps_momentum());
    }
    x = dropout(activated(layer, activation, x), job_.model().dropout());
    named_values_.try_emplace(layer, x);
  }
  return x;
}

Tensor Layers::cross(const std::string& name, Tensor x, int count, int64_t rank) {
  const int64_t width = x.dim(1);
  Tensor y = x;
  for (int depth = 0; depth < count; ++depth) {
    const std::string layer = name + std::to_string(depth);
    graph_.set_source(layer);
    const Tensor reduced =
        rank > 0 ? matmul(y, parameter(layer + "/down", {width, rank}, uniform_for(width))) : y;
    y = x * linear(layer, reduced, width) + y;
    named_values_.try_emplace(layer, y);
  }
  return y;
}

Tensor Layers::scale_and_shift(const std::string& name, Tensor x) {
  const Tensor scaled = x * parameter(name + "/scale", {x.dim(-1)}, {.a = 1});
  return scaled + parameter(name + "/bias", {x.dim(-1)}, {});
}

Tensor Layers::layer_norm(const std::string& name, Tensor x, double epsilon) {
  // The other formula rounds as the models of rows always have.
  const bool of_tokens = x.type().extent.is_list();
  return scale_and_shift(name, of_tokens ? layer_norm_with_closed_gradient(x, epsilon)
                                         : lockstep::layer_norm(x, {-1}, epsilon));
}

Tensor Layers::batch_norm(const std::string& name, Tensor x, double epsilon, double momentum,
                          Tensor least_momentum) {
  return scale_and_shift(name, standardized(name, x, epsilon, momentum, least_momentum));
}

Tensor Layers::standardized(const std::string& name, Tensor x, double epsilon, double momentum,
                            Tensor least_momentum) {
  const TensorType type{DType::kF32, {x.dim(1)}};
  const Tensor running_mean = state(graph_, {prefix_ + name + "/mean", type});
  const Tensor running_variance =
      state(graph_, {prefix_ + name + "/variance", type, StateRole::kParameter, {.a = 1}});
  if (!training_ || is_frozen(job_, prefix_ + name + "/mean") ||
      is_frozen(job_, prefix_ + name + "/variance")) {
    return standardize(x - running_mean, running_variance, epsilon);
  }
  const auto [center, centered, variance] = batch_moments(x, 1);
  // One row says nothing of the variance.
  const Tensor rows = global_count(graph_, x.type().extent);
  const Tensor unbiased = select(rows > 1, variance * rows / (rows - 1), running_variance);
  const auto blend = [&](Tensor running, Tensor batch) {
    const auto by = [&](auto share) { return (1 - share) * running + share * batch; };
    assign(running, least_momentum ? by(maximum(least_momentum, momentum)) : by(momentum));
  };
  blend(running_mean, center);
  blend(running_variance, unbiased);
  return standardize(centered, variance, epsilon);
}

Tensor Layers::dropout(Tensor x, double rate) { return dropped(x, x.type(), rate); }

Tensor Layers::dropped(Tensor x, const TensorType& draws, double rate) {
  if (!training_ || rate == 0) return x;
  const Tensor is_dropped = random_uniform(graph_, draws, dropouts_++) < rate;
  return select(is_dropped, constant(graph_, 0), x * (1 / (1 - rate)));
}

Tensor as_vectors(Tensor x) { return x ? reshape(x, {x.dim(0), -1, x.dim(-1)}) : x; }

Tensor join(Tensors pieces) {
  std::erase_if(pieces, [](Tensor piece) { return !piece; });
  return concat(pieces, 1);
}

Tensor row_sum(Tensor x) { return sum(flatten(x), {1}, true); }

Tensor factorization_machine(Tensor vectors) {
  const Tensor total = sum(vectors, {1});
  return 0.5 * row_sum(total * total - sum(vectors * vectors, {1}));
}

Tensors pairwise_dots(Tensor vectors) {
  const int64_t count = vectors.dim(1);
  const Tensor dots = flatten(matmul(vectors, vectors, false, true));
  Tensors pieces;
  for (int64_t i = 1; i < count; ++i) pieces.push_back(slice(dots, 1, i * count, i * count + i));
  return pieces;
}

Tensor mixture(Tensor shares, Tensor vectors) {
  return sum(reshape(shares, {shares.dim(0), -1, 1}) * vectors, {1});
}

}  // namespace lockstep
