#include "compiler/import/layers.h"

#include <cmath>

#include "core/graph.h"

namespace lockstep {

Tensor Layers::parameter(const std::string& name, const Dims& dims,
                         const Initializer& initializer) {
  const TensorType type{DType::kF32, dims};
  return parameters_.emplace_back(state(graph_, {name, type, StateRole::kParameter, initializer}));
}

Tensor Layers::dense_values() {
  std::vector<Tensor> fields;
  for (int field = 0; field < std::ssize(graph_.schema().dense); ++field) {
    if (!graph_.schema().dense[field].is_label) fields.push_back(dense_input(graph_, field));
  }
  return fields.empty() ? Tensor{} : concat(fields, 1);
}

Tensor Layers::embeddings(int64_t width, const Initializer& initializer) {
  graph_.set_source("embedding");
  StateSpec table{.name = "embedding", .initializer = initializer};
  std::vector<Bag> bags;
  int64_t rows = 0;
  for (const SparseField& field : graph_.schema().sparse) {
    bags.push_back({.field = static_cast<int>(bags.size()), .first_row = rows});
    table.parts.push_back({"embedding/" + field.name, field.rows});
    rows += field.rows;
  }
  if (bags.empty()) return {};
  table.type.dims = {rows, width};
  const Tensor pooled = lookup(parameters_.emplace_back(state(graph_, table)), bags);
  return reshape(pooled, {pooled.dim(0), std::ssize(bags), width});
}

Tensor Layers::linear(const std::string& name, Tensor x, int64_t width) {
  graph_.set_source(name);
  const double bound = 1 / std::sqrt(static_cast<double>(x.dim(1)));
  const Initializer uniform{Initializer::Kind::kUniform, -bound, bound};
  const Tensor product = matmul(x, parameter(name + "/weight", {x.dim(1), width}, uniform));
  return product + parameter(name + "/bias", {width}, uniform);
}

Tensor Layers::tower(const std::string& name, Tensor x, const std::vector<int64_t>& widths) {
  for (size_t layer = 0; layer < widths.size(); ++layer) {
    x = map(ScalarOp::kRelu, {linear(name + std::to_string(layer), x, widths[layer])});
  }
  return x;
}

Tensor flatten(Tensor x) { return x ? reshape(x, {x.dim(0), -1}) : x; }

Tensor join(std::vector<Tensor> pieces) {
  std::erase_if(pieces, [](Tensor piece) { return !piece; });
  return concat(pieces, 1);
}

}  // namespace lockstep
