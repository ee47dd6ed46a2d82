// The pieces that presets are made of.
#pragma once

#include <string>
#include <vector>

#include "compiler/builder.h"

namespace lockstep {

class Layers {
 public:
  explicit Layers(Graph& graph) : graph_(graph) {}

  // Every parameter made so far.
  const std::vector<Tensor>& parameters() const { return parameters_; }
  Tensor parameter(const std::string& name, const Dims& dims, const Initializer& initializer);

  // [rows, n]: every dense value but the label. A null tensor if there is none.
  Tensor dense_values();
  // [rows, slots, width]: each slot's pooled rows, of one table that stacks the slots' own. A null
  // tensor if there is no slot.
  Tensor embeddings(int64_t width, const Initializer& initializer);
  // x W + b, starting uniform within 1 / sqrt(inputs).
  Tensor linear(const std::string& name, Tensor x, int64_t width);
  // Linear layers, each followed by a ReLU.
  Tensor tower(const std::string& name, Tensor x, const std::vector<int64_t>& widths);

 private:
  Graph& graph_;
  std::vector<Tensor> parameters_;
};

// [rows, n]
Tensor flatten(Tensor x);
// Along axis 1, leaving null tensors out.
Tensor join(std::vector<Tensor> pieces);

}  // namespace lockstep
