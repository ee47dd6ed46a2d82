// Works out, while a program is lowered, the tensors that follow from its constants alone: shapes,
// the counters of loops, and indices.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "compiler/builder.h"

namespace lockstep::ops {

class KnownValues {
 public:
  // The elements in order. Null if they depend on data or state, or are too many.
  const std::vector<double>* of(Tensor x);

 private:
  std::optional<std::vector<double>> evaluate(Tensor x) const;

  std::map<int, std::optional<std::vector<double>>> values_;
  int64_t elements_ = 0;
};

// Where the input of `x`, a node that only moves elements, has the element at `place`.
int64_t place_in_input(Tensor x, int64_t place);

}  // namespace lockstep::ops
