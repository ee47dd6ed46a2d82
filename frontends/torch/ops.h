// Builds one step of a module from PyTorch, node by node.
#pragma once

#include <string>
#include <vector>

#include "frontends/torch/module.h"

namespace lockstep {

struct TorchStep {
  // A step is refused if any element of `faults` is not 0.
  struct Check {
    RowArray faults;
    std::string reason;
  };

  const RowArray& value(int node) const;

  RowArrays values;
  std::vector<Check> checks;
};

// Integers are exact below 2^integer_bits where the step will run.
TorchStep build_torch_step(const TorchModule& module, const TorchGraph::Step& step, Graph& graph,
                           int integer_bits);

}  // namespace lockstep
