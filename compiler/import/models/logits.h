// The shapes of models. Each gives logits, [rows, targets].
#pragma once

#include <cstdint>

#include "compiler/import/models/layers.h"

namespace lockstep {

class Model;

Tensor logits_of_preset(const Model& model, Layers& layers, int64_t targets);
// Throws InputError, naming the layer, if one does not fit its inputs.
Tensor logits_of_layer_list(const Model& model, Layers& layers, int64_t targets);

}  // namespace lockstep
