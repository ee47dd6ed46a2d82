#include "frontends/layers/encoders.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "compiler/nn/functions.h"
#include "compiler/sequences.h"
#include "core/gap_bucket.h"
#include "core/graph.h"
#include "core/lists.h"

namespace lockstep {
namespace {

constexpr double kNormEpsilon = 1e-5;

Tensor times_of(Graph& graph, const std::string& name, Extent tokens) {
  const std::vector<SparseField>& fields = graph.schema().sparse;
  const auto field = std::ranges::find_if(
      fields, [&](const SparseField& each) { return each.holds_times && each.name == name; });
  if (field == fields.end()) {
    throw InputError("there are no times {0}; add data {{ sequence {{ name: {0} times: true }} }}",
                     quote(name));
  }
  return fingerprints(graph, static_cast<int>(field - fields.begin()), tokens);
}

}  // namespace

Tensor sequence_embeddings(Layers& layers, const std::vector<int>& fields, int64_t width,
                           const Initializer& initializer) {
  const Extent tokens = tokens_of(layers.graph(), fields.front());
  return join(map_each(
      fields, [&](int field) { return layers.each_embedding(field, tokens, width, initializer); }));
}

Tensor with_positions(Layers& layers, const std::string& name, Tensor tokens) {
  layers.graph().set_source(name);
  const Tensor table = layers.parameter(name + "/weight", {max_length_of(tokens), tokens.dim(1)},
                                        {Initializer::Kind::kNormal, 0, 0.01});
  return tokens + at_positions(table, tokens.type().extent);
}

Tensor self_attention_blocks(Layers& layers, const std::string& name, Tensor x,
                             const Layer::SelfAttention& blocks) {
  const int64_t width = x.dim(1);
  const double rate = layers.model().dropout();
  const AttentionRule rule{.heads = blocks.heads(),
                           .causal = blocks.causal(),
                           .scale = std::sqrt(blocks.heads() / static_cast<double>(width))};
  for (int depth = 0; depth < blocks.blocks(); ++depth) {
    const std::string block = fmt::format("{}{}/", name, depth);
    const Tensor projections = layers.linear(
        block + "qkv", layers.layer_norm(block + "norm0", x, kNormEpsilon), 3 * width);
    layers.graph().set_source(block + "attention");
    x = x +
        layers.dropout(layers.linear(block + "output", attention(projections, rule), width), rate);
    const Tensor hidden =
        layers.linear(block + "feed0", layers.layer_norm(block + "norm1", x, kNormEpsilon),
                      blocks.hidden() > 0 ? blocks.hidden() : 4 * width);
    x = x +
        layers.dropout(layers.linear(block + "feed1", map(ScalarOp::kRelu, {hidden}), width), rate);
  }
  return x;
}

Tensor hstu_blocks(Layers& layers, const std::string& name, Tensor x, const Layer::Hstu& blocks) {
  const int64_t width = x.dim(1);
  AttentionRule rule{.heads = blocks.heads(), .silu = true};
  if (blocks.position_bias()) {
    rule.position_buckets =
        static_cast<int>(gap_bucket(max_length_of(x) - 1, 0, kPositionBucketBits)) + 1;
  }
  const Tensor times =
      blocks.has_times() ? times_of(layers.graph(), blocks.times(), x.type().extent) : Tensor{};
  if (times) rule.time_buckets = kTimeBuckets;
  for (int depth = 0; depth < blocks.blocks(); ++depth) {
    const std::string block = fmt::format("{}{}/", name, depth);
    const Tensor all = silu(
        layers.linear(block + "uqkv", layer_norm_with_closed_gradient(x, kNormEpsilon), 4 * width));
    layers.graph().set_source(block + "attention");
    const Tensor bias =
        rule.buckets() > 0 ? layers.parameter(block + "bias", {rule.buckets()}, {}) : Tensor{};
    const Tensor attended = attention(slice(all, 1, width, 4 * width), rule, bias, times);
    const Tensor gated =
        layer_norm_with_closed_gradient(attended, kNormEpsilon) * slice(all, 1, 0, width);
    x = x + layers.linear(block + "output", layers.dropout(gated, layers.model().dropout()), width);
  }
  return x;
}

Tensor target_attention(Layers& layers, const std::string& name, Tensor tokens, Tensor candidate,
                        const Layer::TargetAttention& attention) {
  const int64_t width = tokens.dim(1);
  if (candidate.dim(1) != width) {
    throw InputError(
        "the history's items have a width of {}, and the candidate of {}; make them equal", width,
        candidate.dim(1));
  }
  // The first layer reads [item, candidate, item - candidate, item * candidate]. It is linear, so
  // the candidate's share is computed once a row.
  const std::string first = name + "0";
  layers.graph().set_source(first);
  const Extent extent = tokens.type().extent;
  const Tensor weights = layers.weights(first, 4 * width, attention.hidden(0));
  const auto part = [&](int64_t i) { return slice(weights, 0, i * width, (i + 1) * width); };
  const Tensor of_row = matmul(candidate, part(1) - part(2)) +
                        layers.parameter(first + "/bias", {attention.hidden(0)}, {});
  Tensor x = matmul(join({tokens, tokens * to_tokens(candidate, extent)}),
                    concat({part(0) + part(2), part(3)}, 0)) +
             to_tokens(of_row, extent);
  x = layers.activated(first, attention.activation(), x);
  for (int depth = 1; depth < attention.hidden_size(); ++depth) {
    const std::string layer = name + std::to_string(depth);
    x = layers.activated(layer, attention.activation(),
                         layers.linear(layer, x, attention.hidden(depth)));
  }
  layers.graph().set_source(name + "output");
  const Tensor shares =
      softmax_over_tokens(matmul(x, layers.weights(name + "output", x.dim(1), 1)));
  return reduce_tokens(Reduction::kSum, shares * tokens);
}

Tensor pooled(Layer::SequencePool::Pooling pooling, Tensor tokens) {
  switch (pooling) {
    case Layer::SequencePool::MEAN: return mean_of_tokens(tokens);
    case Layer::SequencePool::SUM: return reduce_tokens(Reduction::kSum, tokens);
    case Layer::SequencePool::MAX: return reduce_tokens(Reduction::kMax, tokens);
    case Layer::SequencePool::LAST: break;
  }
  return last_token(tokens);
}

Embedded::Embedded(Layers& layers, const std::string& name, std::vector<int> slots, int64_t width,
                   const Initializer& initializer)
    : layers_(layers),
      slots_(std::move(slots)),
      width_(width),
      initializer_(initializer),
      of_slots_(layers.embeddings(name, slots_, width, initializer)) {}

Tensor Embedded::of_slots(const Names& names) const {
  if (names.empty()) throw InputError("it names no candidate; give one for each sequence");
  return join(map_each(layers_.sparse_named(names, slots_, "sparse"), [&](int field) {
    const int64_t place = std::ranges::find(slots_, field) - slots_.begin();
    return flatten(slice(of_slots_, 1, place, place + 1));
  }));
}

Tensor Embedded::of_sequences(const Names& names) {
  if (names.empty()) throw InputError("it names no sequence; name one of data.sequence");
  const std::vector<int> fields = layers_.sparse_named(names, layers_.sequences(), "sequence");
  read_.insert(read_.end(), fields.begin(), fields.end());
  return sequence_embeddings(layers_, fields, width_, initializer_);
}

Tensor Embedded::encoded(const std::string& name, const Model::Encoder& encoder) {
  const Tensor tokens = of_sequences(encoder.sequence());
  if (encoder.has_target_attention()) {
    return target_attention(layers_, name + "attention", tokens, of_slots(encoder.candidate()),
                            encoder.target_attention());
  }
  if (!encoder.candidate().empty()) throw InputError("only target_attention has a candidate");
  const Tensor x = with_positions(layers_, name + "positions", tokens);
  return last_token(encoder.has_hstu() ? hstu_blocks(layers_, name + "block", x, encoder.hstu())
                                       : self_attention_blocks(layers_, name + "block", x,
                                                               encoder.self_attention()));
}

Tensor Embedded::vectors(const std::vector<int>& sequences) {
  Tensors all{of_slots_};
  const auto add = [&](Tensor matrix) {
    all.push_back(reshape(matrix, {matrix.dim(0), -1, width_}));
  };
  for (int place = 0; place < layers_.model().encoder_size(); ++place) try {
      const Model::Encoder& encoder = layers_.model().encoder(place);
      const int first =
          layers_.sparse_named(encoder.sequence(), layers_.sequences(), "sequence").front();
      if (std::ranges::count(sequences, first) > 0)
        add(encoded(fmt::format("encoder{}/", place), encoder));
    } catch (const InputError& error) {
      throw InputError("model.encoder[{}]: {}", place, error.what());
    }
  for (const int field : sequences) {
    if (std::ranges::count(read_, field) > 0) continue;
    layers_.graph().set_source(layers_.graph().schema().sparse[field].name);
    add(mean_of_tokens(sequence_embeddings(layers_, {field}, width_, initializer_)));
  }
  return all.size() == 1 ? of_slots_ : join(all);
}

}  // namespace lockstep
