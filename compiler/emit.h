// The compiler's own way to add and read nodes, beneath builder.h's checks.
#pragma once

#include "compiler/builder.h"
#include "core/graph.h"

namespace lockstep {

inline const Node& node_of(Tensor x) { return (*x.graph)[x.id]; }
inline const StateSpec& spec_of(Tensor state) { return state.graph->spec_of(state.id); }
inline Tensor input_of(Tensor x, size_t index) { return {x.graph, node_of(x).inputs.at(index)}; }
inline Tensors inputs_of(Tensor x) {
  return map_each(node_of(x).inputs, [&](int id) { return Tensor{x.graph, id}; });
}

Tensor emit(Graph& graph, Primitive op, const Tensors& inputs, TensorType type);

// The step's Votes, as i64 values: this rank's, and those summed over all ranks.
Tensor own_votes(Graph& graph);
Tensor global_votes(Graph& graph);
// One of them, as a scalar, by offsetof(Votes, field).
Tensor vote_of(Tensor votes, size_t field_offset);

// Both take the collective's dtype and count from `x`. `ranks` is the size of the ring, which only
// collectives that join or cut axis 0 need.
Tensor communicate(Tensor x, Collective collective, int ranks = 1);
// This one always runs, and runs after the graph's latest ordered collective.
Tensor communicate_in_order(Tensor x, Collective collective);

// primitive::Index, of a list alone.
Tensor index_of(Graph& graph, IndexOf what, Extent list);
BagSource source_of(const Graph& graph, const Bag& bag, Extent extent = Extent::rows(),
                    int shift = 0);
// The rows of the gradient that these bags have on each rank.
int64_t gradient_rows(const Graph& graph, const std::vector<BagSource>& bags);

// `x` grown to `size` along `axis`, with zeros after it.
Tensor pad(Tensor x, int axis, int64_t size);

}  // namespace lockstep
