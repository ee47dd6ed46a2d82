// Cuts a model down to one of its layers.
#pragma once

#include <map>
#include <string>

#include "compiler/builder.h"
#include "core/batch.h"

namespace lockstep {

// Makes the layer the scores of its graph, which has no outputs yet, and drops what it does not
// need. Throws InputError if there is no such layer.
void keep_only_layer(Graph& graph, const std::map<std::string, Tensor>& layers,
                     const std::string& name);

// The graph's schema, in which the fields that it does not read are marked so.
BatchSchema fields_read_by(const Graph& graph);

}  // namespace lockstep
