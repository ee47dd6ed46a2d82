// A served model pads each row's sequence at its end, to the longest that the model reads.
#pragma once

#include "core/primitives.h"
#include "serving/export/served_builder.h"

namespace lockstep {

// Tokens are a matrix with max_length rows for each row of the request. No result depends on the
// values of the padding.
class ServedTokens {
 public:
  using Value = ServedValue;

  // `present` is [rows, max_length]: 1 for a token, and 0 for padding.
  ServedTokens(ServedBuilder& out, const Value& present);

  // Repeats a value that is the same for all tokens.
  Value for_each_token(const Value& x);
  // Each token gets the row of `matrix` for its row, or else for its position.
  Value spread(const Value& matrix, bool by_position);
  Value last(const Value& tokens);
  Value reduce(Reduction reduction, const Value& tokens);
  // As primitive::Attention. `times` are [rows, max_length].
  Value attend(const AttentionRule& rule, const Value& projections, const Value& bias,
               const Value& times);

 private:
  // [rows, max_length, width], with `filler` where `chosen` is 0.
  Value padded(const Value& tokens, const Value& chosen, double filler);
  // [n, 1, max_length, max_length], for i64[n, max_length].
  Value bias_by_gap(const Value& values, const Value& bias, int bits);

  ServedBuilder& out_;
  int64_t length_;
  // [rows, max_length, 1]
  Value present_;
};

}  // namespace lockstep
