#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/suggest.h"
#include "compiler/sequences.h"
#include "core/graph.h"
#include "frontends/layers/encoders.h"
#include "frontends/layers/layer_results.h"
#include "frontends/layers/layers.h"
#include "job/sequences.h"
#include "proto/model.pb.h"

namespace lockstep {
namespace {

std::string shape_of(Tensor x) {
  if (x.rank() == 2) return fmt::format("a vector of width {}", x.dim(1));
  return fmt::format("{} vectors of width {}", x.dim(1), x.dim(2));
}

Tensor as_one_vector(const Tensors& inputs) { return join(map_each(inputs, flatten)); }

Tensor stacked(const Tensors& inputs) {
  for (const Tensor input : inputs) {
    if (input.dim(-1) != inputs[0].dim(-1)) {
      throw InputError("it needs vectors of one width, but gets {} and {}", shape_of(inputs[0]),
                       shape_of(input));
    }
  }
  return join(map_each(inputs, as_vectors));
}

Tensor several_vectors(const Tensors& inputs) {
  const Tensor vectors = stacked(inputs);
  if (vectors.dim(1) < 2) throw InputError("it needs two vectors or more, but gets one");
  return vectors;
}

Tensor combined(ScalarOp op, const Tensors& inputs) {
  if (inputs.size() < 2) throw InputError("it needs two inputs or more; name them with `input`");
  Tensor result = as_vectors(inputs[0]);
  for (size_t i = 1; i < inputs.size(); ++i) {
    const Tensor next = as_vectors(inputs[i]);
    for (const int axis : {1, 2}) {
      if (result.dim(axis) != next.dim(axis) && std::min(result.dim(axis), next.dim(axis)) > 1) {
        throw InputError("it cannot combine {} with {}", shape_of(inputs[i - 1]),
                         shape_of(inputs[i]));
      }
    }
    result = map(op, {result, next});
  }
  return result;
}

Tensor mixed(const Tensors& inputs) {
  if (inputs.size() < 2) throw InputError("it needs the shares, then the vectors, as its `input`");
  const Tensor shares = flatten(inputs[0]);
  const Tensor vectors = stacked({inputs.begin() + 1, inputs.end()});
  if (shares.dim(1) != vectors.dim(1)) {
    throw InputError("it gets {} shares for {}", shares.dim(1), shape_of(vectors));
  }
  return mixture(shares, vectors);
}

Tensor sliced(const Layer::Slice& part, Tensor vectors) {
  const int64_t end = part.has_end() ? part.end() : vectors.dim(2);
  if (part.begin() < 0 || part.begin() >= end || end > vectors.dim(2)) {
    throw InputError("a vector of width {} has no part from {} to {}", vectors.dim(2), part.begin(),
                     end);
  }
  return slice(vectors, 2, part.begin(), end);
}

// Beside a sequence, a row's vector is repeated for each of its items.
Tensors on_one_extent(Tensors inputs) {
  const auto tokens =
      std::ranges::find_if(inputs, [](Tensor x) { return x.type().extent.is_list(); });
  if (tokens == inputs.end()) return inputs;
  const Extent extent = tokens->type().extent;
  for (Tensor& x : inputs) {
    if (x.type().extent == extent) continue;
    Dims dims = x.dims();
    dims[0] = -1;
    x = reshape(to_tokens(flatten(x), extent), dims);
  }
  return inputs;
}

Tensor tokens_in(const Tensors& inputs) {
  const Tensor x = as_one_vector(inputs);
  if (!x.type().extent.is_list())
    throw InputError("it needs a sequence, as a `sequence` layer gives");
  return x;
}

class LayerList {
 public:
  explicit LayerList(Layers& layers) : layers_(layers) {}

  void add(const Layer& layer, const std::string& name) {
    if (values_.contains(name)) throw InputError("an earlier layer has the same name");
    layers_.graph().set_source(name);
    const std::vector<std::string> input_names = inputs_of(layer);
    const Tensors inputs =
        map_each(input_names, [&](const auto& input) { return values_.at(input); });
    Tensor x = compute(layer, name, layer.has_target_attention() ? inputs : on_one_extent(inputs));
    if (x.rank() == 3 && x.dim(1) == 1) x = flatten(x);
    const Tensor y =
        layers_.dropout(layers_.activated(name, layer.activation(), x), layer.dropout());
    results_.add(layer, name, input_names, x, y);
    layers_.named_values().try_emplace(name, values_[name] = y);
    names_.push_back(name);
  }

  Tensor finish(const std::vector<bool>& is_binary) const {
    const int64_t targets = std::ssize(is_binary);
    for (size_t i = 0; i + 1 < names_.size(); ++i) {
      if (read_.contains(names_[i])) continue;
      throw InputError("model.layer {}: no layer reads it; add it to one's `input`, or remove it",
                       quote(names_[i]));
    }
    const Tensor logits = flatten(values_.at(names_.back()));
    if (logits.type().extent.is_list()) {
      throw InputError(
          "model.layer {}: the last layer gives a vector for each item of a sequence; pool them "
          "first, with sequence_pool",
          quote(names_.back()));
    }
    if (logits.dim(1) != targets) {
      throw InputError(
          "model.layer {}: the last layer must give one value for each label, but gives {}; end "
          "with layer {{ linear {{ width: {} }} }}",
          quote(names_.back()), logits.dim(1), targets);
    }
    Tensors columns;
    bool differs = false;
    for (int64_t target = 0; target < targets; ++target) {
      const Tensor logit = is_binary[target] ? results_.logit_of(names_.back(), target) : Tensor{};
      differs |= static_cast<bool>(logit);
      columns.push_back(logit ? logit : slice(logits, 1, target, target + 1));
    }
    return differs ? join(columns) : logits;
  }

 private:
  std::vector<std::string> inputs_of(const Layer& layer) {
    if (layer.has_embedding() || layer.has_dense() || layer.has_sequence()) {
      if (!layer.input().empty()) throw InputError("it reads the data, so it takes no `input`");
      return {};
    }
    if (names_.empty())
      throw InputError("the first layer must be `embedding`, `dense` or `sequence`");
    std::vector<std::string> names{layer.input().begin(), layer.input().end()};
    if (names.empty()) names.push_back(names_.back());
    for (const std::string& name : names) {
      if (!values_.contains(name)) {
        throw InputError("no earlier layer is named {}. {}", quote(name), suggest(name, names_));
      }
      read_.insert(name);
    }
    return names;
  }

  Tensor embedding(const Layer::Embedding& layer, const std::string& name) {
    Graph& graph = layers_.graph();
    const std::vector<int> slots = layers_.sparse_named(layer.slot(), layers_.slots(), "sparse");
    const Tensor sums = layers_.embeddings(name, slots, layer.dim(),
                                           {Initializer::Kind::kNormal, 0, layer.deviation()});
    if (layer.pooling() == Layer::Embedding::SUM) return sums;
    Tensors sizes;
    for (const int slot : slots) {
      const SparseField& field = graph.schema().sparse[slot];
      if (field.weighted) throw InputError("{} is weighted, so it pools by SUM", quote(field.name));
      sizes.push_back(bag_size(graph, {.field = slot}));
    }
    const Tensor divisors = maximum(join(sizes), 1);
    return sums / reshape(divisors, {sums.dim(0), -1, 1});
  }

  Tensor sequence(const Layer::Sequence& layer) {
    if (layer.slot().empty()) throw InputError("it names no `slot`; name one of data.sequence");
    return sequence_embeddings(layers_,
                               layers_.sparse_named(layer.slot(), layers_.sequences(), "sequence"),
                               layer.dim(), {Initializer::Kind::kNormal, 0, layer.deviation()});
  }

  Tensor attended(const Layer::TargetAttention& layer, const std::string& name, const Tensors& x) {
    if (x.size() != 2 || !x[1].type().extent.is_rows()) {
      throw InputError("it needs a sequence, and then the candidate, as its `input`");
    }
    return target_attention(layers_, name + "/", tokens_in({x[0]}), flatten(x[1]), layer);
  }

  Tensor compute(const Layer& layer, const std::string& name, const Tensors& x) {
    switch (layer.kind_case()) {
      case Layer::kEmbedding: return embedding(layer.embedding(), name);
      case Layer::kDense: return layers_.dense_values(layers_.dense_named(layer.dense().column()));
      case Layer::kLinear: return layers_.linear(name, as_one_vector(x), layer.linear().width());
      case Layer::kMlp:
        return layers_.tower(name + "/", as_one_vector(x),
                             {layer.mlp().hidden().begin(), layer.mlp().hidden().end()},
                             layer.mlp().activation());
      case Layer::kCross:
        return layers_.cross(name + "/", as_one_vector(x), layer.cross().layers(),
                             layer.cross().rank());
      case Layer::kLayerNorm:
        return layers_.layer_norm(name, stacked(x), layer.layer_norm().epsilon());
      case Layer::kBatchNorm:
        return layers_.batch_norm(name, as_one_vector(x), layer.batch_norm().epsilon(),
                                  layer.batch_norm().momentum());
      case Layer::kSlice: return sliced(layer.slice(), stacked(x));
      case Layer::kConcat: return as_one_vector(x);
      case Layer::kPool: return sum(stacked(x), {1});
      case Layer::kDot: return join(pairwise_dots(several_vectors(x)));
      case Layer::kFm: return factorization_machine(several_vectors(x));
      case Layer::kAdd: return combined(ScalarOp::kAdd, x);
      case Layer::kMultiply: return combined(ScalarOp::kMul, x);
      case Layer::kMixture: return mixed(x);
      case Layer::kSequence: return sequence(layer.sequence());
      case Layer::kPositions: return with_positions(layers_, name, tokens_in(x));
      case Layer::kTargetAttention: return attended(layer.target_attention(), name, x);
      case Layer::kSelfAttention:
        return self_attention_blocks(layers_, name + "/", tokens_in(x), layer.self_attention());
      case Layer::kHstu: return hstu_blocks(layers_, name + "/", tokens_in(x), layer.hstu());
      case Layer::kSequencePool: return pooled(layer.sequence_pool().pooling(), tokens_in(x));
      case Layer::kL2Norm: return l2_normalize(stacked(x));
      case Layer::KIND_NOT_SET: break;
    }
    throw_bug("a validated layer has a kind");
  }

  Layers& layers_;
  std::vector<std::string> names_;
  // A single vector is kept as a matrix, so that an activation fuses with its matmul.
  std::map<std::string, Tensor> values_;
  LayerResults results_;
  std::set<std::string> read_;
};

}  // namespace

Tensor logits_of_layer_list(const Model& model, Layers& layers,
                            const std::vector<bool>& is_binary) {
  LayerList list(layers);
  for (int place = 0; place < model.layer_size(); ++place) {
    const std::string name = layer_name(model.layer(place), place);
    try {
      list.add(model.layer(place), name);
    } catch (const InputError& error) {
      throw InputError("model.layer {}: {}", quote(name), error.what());
    }
  }
  return list.finish(is_binary);
}

}  // namespace lockstep
