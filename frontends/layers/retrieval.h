// The presets that score an item by the dot product of two vectors: sasrec, hstu and two_tower.
#pragma once

#include <functional>

#include "compiler/program.h"
#include "frontends/layers/layers.h"

namespace lockstep {

// The model's layers also have the names that Retrieval gives.
struct Scored {
  // [rows, 1]: of each row's own item.
  Tensor logits;
  // Adds the softmax loss, a scalar, to the graph. It takes each row's weight, or a null tensor.
  std::function<Tensor(Tensor weights)> loss;
};

// If `holds_targets`, a sequence's last item is the one to score, and not part of the history.
Scored score_items(Layers& layers, bool holds_targets);

// Throws InputError if the model names inputs that the schema lacks.
Retrieval retrieval_of(const Model& model, const BatchSchema& schema);

}  // namespace lockstep
