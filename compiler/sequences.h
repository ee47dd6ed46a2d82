// Packed sequences. A sequence's tokens are a matrix with one row for each, without padding, so
// linear layers, norms and elementwise functions take them as they are.
#pragma once

#include "compiler/builder.h"
#include "core/primitives.h"

namespace lockstep {

inline constexpr int64_t kMaxHeadWidth = 128;
inline constexpr int64_t kMaxCandidateWidth = 512;

// The newest ids of a sequence field, before its last `held` ones.
Extent tokens_of(Graph& graph, int field, int held = 0);
// Ids of that field, which the host draws for each step.
Extent drawn_ids(Graph& graph, int field);
int64_t max_length_of(Tensor tokens);

// Each token gets the row of `rows` that it belongs to.
Tensor to_tokens(Tensor rows, Extent tokens);
// Each token gets the row of `table`, [max_length, width], for its position.
Tensor at_positions(Tensor table, Extent tokens);

// These give a matrix of rows, with zeros for a row that has no tokens.
Tensor reduce_tokens(Reduction reduction, Tensor tokens);
Tensor mean_of_tokens(Tensor tokens);
Tensor last_token(Tensor tokens);

// Over each row's tokens, for each column.
Tensor softmax_over_tokens(Tensor tokens);

// u32, for each element of `extent`: equal for equal ids of a field, and almost never for others.
Tensor fingerprints(Graph& graph, int field, Extent extent, int shift = 0);

// As primitive::Attention. `times` are the fingerprints of a sequence of times.
Tensor attention(Tensor projections, const AttentionRule& rule, Tensor bias = {},
                 Tensor times = {});

// The wrong answers of a softmax loss.
struct Negatives {
  Tensor vectors;
  Tensor ids;
  // [n, 1], or a scalar: added to their logits.
  Tensor bias;
};

// [queries, 1]: -log of the probability of each query's `positive` logit, in a softmax with the
// query's dot products with the negatives. A negative that has the query's `positive_id` is left
// out. Negatives that are the batch's rows count only for the rows of their own lane.
Tensor candidate_loss(Tensor queries, Tensor positive, Tensor positive_ids,
                      const Negatives& negatives);

// [queries, 1]: the log of the denominator of that softmax, with `own` as the positive logit. No
// key is left out, and the bias gets no gradient.
Tensor log_sum_of_products(Tensor queries, Tensor own, Tensor keys, Tensor bias);

// A list with `count` tokens for each row. With a count of 1, the rows themselves.
Extent repeats_of_rows(Graph& graph, int64_t count);
// The same elements in the same order, for the rows or another list of their repeats.
Tensor regroup(Tensor x, const Dims& dims, Extent extent);
// Each row of the matrix gets the one that is `shift` later among the rank's, going round.
Tensor rolled_rows(Tensor matrix, int shift);

// The gradients of the inputs of `y`, a Gather or a SegmentReduce.
Tensors gather_gradient(Tensor y, Tensor gradient);
Tensors segment_gradient(Tensor y, Tensor gradient);
Tensors attention_gradient(Tensor y, Tensor gradient);

}  // namespace lockstep
