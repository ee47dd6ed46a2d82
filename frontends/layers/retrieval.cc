#include "frontends/layers/retrieval.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/suggest.h"
#include "compiler/nn/functions.h"
#include "compiler/sequences.h"
#include "core/graph.h"
#include "frontends/layers/encoders.h"
#include "job/sequences.h"

namespace lockstep {
namespace {

constexpr Initializer kItemValues{Initializer::Kind::kNormal, 0, 0.02};

Tensor as_item(const Model& model, Tensor x) {
  return model.softmax().normalize() ? l2_normalize(x) : x;
}

// The temperature goes into the user's vector, so a score is a plain dot product.
Tensor as_user(const Model& model, Tensor x) {
  return as_item(model, x) * (1 / model.softmax().temperature());
}

Tensor blocks_of(Layers& layers, Tensor tokens) {
  const Model& model = layers.model();
  if (model.has_sasrec()) {
    Layer::SelfAttention blocks;
    blocks.set_blocks(model.sasrec().blocks());
    blocks.set_heads(model.sasrec().heads());
    blocks.set_hidden(model.sasrec().hidden());
    return self_attention_blocks(layers, "block", tokens, blocks);
  }
  Layer::Hstu blocks;
  blocks.set_blocks(model.hstu().blocks());
  blocks.set_heads(model.hstu().heads());
  blocks.set_position_bias(model.hstu().position_bias());
  if (model.hstu().has_times()) blocks.set_times(model.hstu().times());
  return hstu_blocks(layers, "block", tokens, blocks);
}

Scored score_next_items(Layers& layers, bool holds_targets) {
  Graph& graph = layers.graph();
  const Model& model = layers.model();
  const int64_t width =
      model.has_hstu() ? model.hstu().embedding_dim() : model.sasrec().embedding_dim();
  const int item = retrieval_of(model, graph.schema()).item;
  std::map<std::string, Tensor>& named = layers.named_values();
  graph.set_source("embedding");
  if (!graph.schema().sparse[item].ragged) {
    named[Retrieval::kItemLayer] =
        as_item(model, flatten(layers.embeddings("embedding", {item}, width, kItemValues)));
    return {};
  }
  const Extent tokens = tokens_of(graph, item, holds_targets ? 1 : 0);
  Tensor x;
  for (const int field :
       layers.sparse_named(model.has_hstu() ? model.hstu().sequence() : model.sasrec().sequence(),
                           layers.sequences(), "sequence")) {
    const Tensor own = layers.each_embedding(field, tokens, width, kItemValues);
    x = x ? x + own : own;
  }
  x = blocks_of(layers, layers.dropout(with_positions(layers, "positions", x), model.dropout()));
  graph.set_source("user");
  const Tensor users = as_user(model, layers.layer_norm("norm", x, Layer::Norm().epsilon()));
  named[Retrieval::kUserLayer] = last_token(users);
  if (!holds_targets) return {};

  const Tensor positive =
      row_sum(users * as_item(model, layers.each_embedding(item, tokens, width, kItemValues, 1)));
  const auto loss = [=, &layers, &graph, &model](Tensor weights) {
    const Extent drawn = drawn_ids(graph, item);
    const ListSizes& sizes = graph.list_sizes();
    // Each drawn item stands for this many of the catalogue.
    const double stands_for =
        static_cast<double>(sizes.catalogue) / static_cast<double>(sizes.drawn);
    const Negatives negatives{
        as_item(model, layers.each_embedding(item, drawn, width, kItemValues)),
        fingerprints(graph, item, drawn),
        constant(graph, model.softmax().logq() ? std::log(stands_for) : 0)};
    const Tensor losses =
        candidate_loss(users, positive, fingerprints(graph, item, tokens, 1), negatives);
    return mean(weights ? losses * to_tokens(weights, tokens) : losses, {0, 1});
  };
  return {last_token(positive), loss};
}

Tensor tower_of(Layers& layers, const std::string& side, const Names& names) {
  const BatchSchema& schema = layers.graph().schema();
  const Model::TwoTower& model = layers.model().two_tower();
  const auto own = [&](std::vector<int> fields, const auto& all) {
    std::erase_if(fields,
                  [&](int field) { return std::ranges::count(names, all[field].name) == 0; });
    return fields;
  };
  Embedded inputs(layers, side + "/embedding", own(layers.slots(), schema.sparse),
                  model.embedding_dim(), kItemValues);
  const Tensor x = join({flatten(inputs.vectors(own(layers.sequences(), schema.sparse))),
                         layers.dense_values(own(layers.dense_fields(), schema.dense))});
  return layers.linear(
      side + "/output",
      layers.tower(side + "/hidden", x, {model.hidden().begin(), model.hidden().end()}),
      model.width());
}

// [rows, 1]: how often training has seen each row's item before this step.
Tensor count_items(Graph& graph, int item) {
  const SparseField& field = graph.schema().sparse[item];
  const int64_t rows = field.keyed ? 1 : field.rows;
  const Tensor table = state(graph, {.name = "optimizer/item_counts",
                                     .type = {DType::kF32, {rows, 1}},
                                     .role = StateRole::kOptimizer,
                                     .parts = {{"optimizer/item_counts/" + field.name, rows}}});
  const Tensor counts = lookup(table, {{item}});
  update_rows(
      {table}, {{{counts, constant(graph, 1, counts.type())}}}, {},
      [](const Tensors& states, Tensor seen, const Tensors&) { return Tensors{states[0] + seen}; });
  return counts;
}

Scored score_pairs(Layers& layers) {
  Graph& graph = layers.graph();
  const Model& model = layers.model();
  std::map<std::string, Tensor>& named = layers.named_values();
  const int item = retrieval_of(model, graph.schema()).item;
  const Tensor users = named[Retrieval::kUserLayer] =
      as_user(model, tower_of(layers, "user", model.two_tower().user()));
  const Tensor items = named[Retrieval::kItemLayer] =
      as_item(model, tower_of(layers, "item", model.two_tower().item()));
  const Tensor logits = row_sum(users * items);
  const auto loss = [=, &graph, &model](Tensor weights) {
    // An item is a negative as often as it is a positive, so popular ones would be pushed down.
    const Tensor bias =
        model.softmax().logq() ? -logarithm(count_items(graph, item) + 1) : constant(graph, 0);
    const Tensor ids = fingerprints(graph, item, Extent::rows());
    const Tensor losses = candidate_loss(users, logits + bias, ids, {items, ids, bias});
    return mean(weights ? losses * weights : losses, {0, 1});
  };
  return {logits, loss};
}

int sparse_field_named(const BatchSchema& schema, const std::string& name) {
  const auto found = std::ranges::find_if(schema.sparse, [&](const SparseField& field) {
    return field.name == name && !field.is_group && !field.holds_times;
  });
  return found == schema.sparse.end() ? -1 : static_cast<int>(found - schema.sparse.begin());
}

void check_towers(const Model::TwoTower& model, const BatchSchema& schema) {
  std::vector<std::string> inputs;
  for (const DenseField& field : schema.dense) {
    if (!field.is_label && !field.is_weight) inputs.push_back(field.name);
  }
  for (const SparseField& field : schema.sparse) {
    if (!field.is_group && !field.holds_times) inputs.push_back(field.name);
  }
  const std::set<std::string> known(inputs.begin(), inputs.end());
  for (const auto& [side, names] :
       {std::pair{"user", &model.user()}, std::pair{"item", &model.item()}}) {
    if (names->empty())
      throw InputError("model.two_tower.{} is missing; list the tower's inputs", side);
    for (const std::string& name : *names) {
      if (known.contains(name)) continue;
      throw InputError("model.two_tower.{}: the job has no input {}. {}", side, quote(name),
                       suggest(name, inputs));
    }
  }
}

}  // namespace

Scored score_items(Layers& layers, bool holds_targets) {
  return layers.model().has_two_tower() ? score_pairs(layers)
                                        : score_next_items(layers, holds_targets);
}

Retrieval retrieval_of(const Model& model, const BatchSchema& schema) {
  if (!model.has_two_tower()) {
    const Names& names = model.has_hstu() ? model.hstu().sequence() : model.sasrec().sequence();
    const int item = names.empty() ? -1 : sparse_field_named(schema, names[0]);
    if (item < 0 || schema.sparse[item].targets == 0) {
      throw InputError("model.{}.sequence must name an input of data.sequence",
                       model.has_hstu() ? "hstu" : "sasrec");
    }
    return {item, {item}, model.softmax().negatives()};
  }
  check_towers(model.two_tower(), schema);
  Retrieval retrieval{sparse_field_named(schema, model.two_tower().item(0))};
  if (retrieval.item < 0 || schema.sparse[retrieval.item].ragged) {
    throw InputError(
        "model.two_tower.item begins with {}, but the first must be the item's id: a sparse input "
        "with one value",
        quote(model.two_tower().item(0)));
  }
  const std::string& table = schema.sparse[retrieval.item].table;
  for (const std::string& name : model.two_tower().user()) {
    const int field = sparse_field_named(schema, name);
    if (field >= 0 && !table.empty() && schema.sparse[field].table == table)
      retrieval.history.push_back(field);
  }
  return retrieval;
}

}  // namespace lockstep
