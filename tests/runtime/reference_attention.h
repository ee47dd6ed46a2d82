// The reference's attention and softmax over candidates, one pair of vectors at a time.
#pragma once

#include <utility>

#include "core/primitives.h"
#include "tests/runtime/estimates.h"

namespace lockstep::test::reference {

// Functions give a primitive's two results. `rounds_to` is the type of their matmuls' operands.
struct AttentionCase {
  std::pair<Values, Values> forward() const;
  std::pair<Values, Values> backward(const Values& gradient, const Values& result,
                                     const Values& log_sums) const;

  AttentionRule rule;
  std::vector<int64_t> starts;
  int64_t max_length;
  int64_t head_width;
  DType rounds_to;
  Values projections;
  Values bias;
  Values times;
};

struct SoftmaxCase {
  std::pair<Values, Values> forward(const Values& positive) const;
  Values backward(const Values& log_sums, const Values& gradient) const;

  int64_t width;
  DType rounds_to;
  Values queries;
  Values keys;
  Values query_ids;
  Values key_ids;
  Values key_bias;
};

}  // namespace lockstep::test::reference
