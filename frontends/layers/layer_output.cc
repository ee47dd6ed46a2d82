#include "frontends/layers/layer_output.h"

#include <set>

#include "base/suggest.h"
#include "compiler/emit.h"
#include "compiler/passes/rewriter.h"
#include "compiler/program.h"

namespace lockstep {

void keep_only_layer(Graph& graph, const std::map<std::string, Tensor>& layers,
                     const std::string& name) {
  const auto found = layers.find(name);
  if (found == layers.end()) {
    throw InputError(
        "the model has no layer {}. {}", quote(name),
        suggest(name, map_each(layers, [](const auto& layer) { return layer.first; })));
  }
  if (!found->second.type().extent.is_rows()) {
    throw InputError(
        "the layer {} gives a vector for each item of a sequence; choose one that pools them",
        quote(name));
  }
  output(kScoresOutput, flatten(found->second));
  graph = Rewriter::run(graph,
                        [&](Rewriter& rewriter, int id) {
                          return graph[id].is<primitive::State>()
                                     ? state(rewriter.graph(), graph.spec_of(id))
                                     : Tensor{};
                        },
                        {});
}

BatchSchema fields_read_by(const Graph& graph) {
  BatchSchema schema = graph.schema();
  // Columns of ids, by whether they are ragged, and of dense values.
  std::set<std::pair<bool, int>> ids;
  std::vector<bool> dense(schema.dense_columns());
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (const auto* lookup = node.as<primitive::Lookup>()) {
      for (const BagSource& bag : lookup->bags) ids.emplace(bag.ragged, bag.column);
    } else if (const auto* index = node.as<primitive::Index>();
               index && index->what == IndexOf::kFingerprint) {
      ids.emplace(index->bag.ragged, index->bag.column);
    }
    for (const int input : node.inputs) {
      if (!graph[input].is<primitive::Input>()) continue;
      const auto* part = node.as<primitive::Slice>();
      std::fill_n(dense.begin() + (part ? part->begin : 0),
                  part ? node.type.dims[1] : std::ssize(dense), true);
    }
  }
  int column = 0;
  for (DenseField& field : schema.dense) {
    field.unread =
        !dense[std::exchange(column, column + field.width)] && !field.is_label && !field.is_weight;
  }
  std::array<int, 2> columns{};
  for (SparseField& field : schema.sparse) {
    int& next = columns[field.ragged ? 1 : 0];
    field.unread = !ids.contains({field.ragged, next}) && !field.is_group;
    next += field.ragged ? 1 : field.width * field.words();
  }
  return schema;
}

}  // namespace lockstep
