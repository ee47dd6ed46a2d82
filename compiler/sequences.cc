#include "compiler/sequences.h"

#include "base/error.h"
#include "compiler/emit.h"

namespace lockstep {
namespace {

Tensor gathered(Tensor matrix, IndexOf what, Extent tokens) {
  const Tensor index = index_of(*matrix.graph, what, tokens);
  return emit(*matrix.graph, primitive::Gather{}, {cast(matrix, DType::kF32), index},
              {DType::kF32, {index.dim(0), matrix.dim(1)}, index.type().extent});
}

Tensor segments(Tensor tokens, primitive::SegmentReduce op) {
  Graph& graph = *tokens.graph;
  expect(tokens.type().extent.is_list() && tokens.rank() == 2, "tokens are a matrix");
  const int64_t count = op.by_position ? max_length_of(tokens) : graph.row_capacity();
  return emit(graph, op, {tokens},
              {DType::kF32, {count, tokens.dim(1)}, op.by_position ? Extent() : Extent::rows()});
}

Tensor second_result(Tensor x, const TensorType& type) {
  return emit(*x.graph, primitive::SecondResult{}, {x}, type);
}

TensorType with_width(Tensor like, int64_t width) {
  return {DType::kF32, {like.dim(0), width}, like.type().extent};
}

// `lanes` may be a null tensor.
Tensor log_sums_of(Tensor queries, Tensor positive, Tensor positive_ids, const Negatives& negatives,
                   Tensor lanes) {
  if (queries.dim(1) > kMaxCandidateWidth) {
    throw InputError("a softmax takes vectors of up to {} values, and these have {}",
                     kMaxCandidateWidth, queries.dim(1));
  }
  const Tensor keys = negatives.vectors;
  const Tensors shared{queries, keys, positive_ids, negatives.ids,
                       broadcast(negatives.bias, with_width(keys, 1))};
  const auto inputs_with = [=](const Tensors& own) {
    Tensors inputs = shared;
    inputs.insert(inputs.end(), own.begin(), own.end());
    if (lanes) inputs.push_back(lanes);
    return inputs;
  };
  const Tensor mean_key =
      emit(*queries.graph, primitive::CandidateSoftmax{}, inputs_with({positive}), queries.type());
  const Tensor log_sums = second_result(mean_key, positive.type());
  return with_gradient(log_sums, {queries, keys, positive}, [=](Tensor g) {
    return Tensors{
        g * mean_key,
        emit(*g.graph, primitive::CandidateGradient{}, inputs_with({log_sums, g}), keys.type()),
        g * map(ScalarOp::kExp, {positive - log_sums})};
  });
}

}  // namespace

Tensor index_of(Graph& graph, IndexOf what, Extent list) {
  const Extent extent =
      what == IndexOf::kLastToken || what == IndexOf::kLane ? Extent::rows() : list;
  return emit(graph, primitive::Index{what, {.extent = list}}, {},
              {DType::kU32, {graph.capacity_of(extent)}, extent});
}

Extent tokens_of(Graph& graph, int field, int held) {
  const BatchSchema& schema = graph.schema();
  const SparseField& own = schema.sparse.at(field);
  expect(own.max_length > 0, "only a sequence has tokens");
  // Parallel sequences have the same tokens: those of the first that is read.
  for (int other = field; other >= 0 && !own.parallel_to.empty(); --other) {
    const SparseField& earlier = schema.sparse[other];
    if (earlier.parallel_to == own.parallel_to && !earlier.unread) field = other;
  }
  return graph.declare(ListSpec{.column = schema.sparse_column(field),
                                .words = schema.sparse[field].words(),
                                .max_length = own.max_length,
                                .held = held});
}

Extent drawn_ids(Graph& graph, int field) {
  return graph.declare(
      ListSpec{.kind = ListSpec::Kind::kDrawn, .words = graph.schema().sparse.at(field).words()});
}

int64_t max_length_of(Tensor tokens) {
  return tokens.graph->lists().at(tokens.type().extent.list()).max_length;
}

Tensor to_tokens(Tensor rows, Extent tokens) { return gathered(rows, IndexOf::kRow, tokens); }

Tensor at_positions(Tensor table, Extent tokens) {
  return gathered(table, IndexOf::kPosition, tokens);
}

Tensor reduce_tokens(Reduction reduction, Tensor tokens) { return segments(tokens, {reduction}); }

Tensor mean_of_tokens(Tensor tokens) {
  const Tensor ones = constant(*tokens.graph, 1, with_width(tokens, 1));
  return reduce_tokens(Reduction::kSum, tokens) / maximum(reduce_tokens(Reduction::kSum, ones), 1);
}

Tensor last_token(Tensor tokens) {
  return gathered(tokens, IndexOf::kLastToken, tokens.type().extent);
}

Tensor softmax_over_tokens(Tensor tokens) {
  const auto over_row = [extent = tokens.type().extent](Reduction reduction, Tensor x) {
    return to_tokens(reduce_tokens(reduction, x), extent);
  };
  const Tensor powers = map(ScalarOp::kExp, {tokens - over_row(Reduction::kMax, tokens)});
  const Tensor y = powers / over_row(Reduction::kSum, powers);
  return with_gradient(
      y, {tokens}, [=](Tensor g) { return Tensors{y * (g - over_row(Reduction::kSum, g * y))}; });
}

Tensor fingerprints(Graph& graph, int field, Extent extent, int shift) {
  const primitive::Index op{IndexOf::kFingerprint, source_of(graph, {field}, extent, shift)};
  return emit(graph, op, {}, {DType::kU32, {graph.capacity_of(extent)}, extent});
}

Tensor attention(Tensor projections, const AttentionRule& rule, Tensor bias, Tensor times) {
  const int64_t width = projections.dim(1) / 3;
  if (width % rule.heads != 0) {
    throw InputError("{} heads do not divide a width of {}; choose a number that does", rule.heads,
                     width);
  }
  if (width / rule.heads > kMaxHeadWidth) {
    throw InputError("each head has a width of {}, and the limit is {}; use more heads",
                     width / rule.heads, kMaxHeadWidth);
  }
  Tensors inputs{projections};
  if (rule.buckets() > 0) inputs.push_back(bias);
  if (rule.time_buckets > 0) inputs.push_back(times);
  return emit(*projections.graph, primitive::Attention{rule}, inputs,
              with_width(projections, width));
}

Tensor candidate_loss(Tensor queries, Tensor positive, Tensor positive_ids,
                      const Negatives& negatives) {
  Graph& graph = *queries.graph;
  Tensor lanes;
  if (negatives.vectors.type().extent.is_rows() && graph.list_sizes().lanes > 1) {
    lanes =
        index_of(graph, IndexOf::kLane, graph.declare(ListSpec{.kind = ListSpec::Kind::kLanes}));
  }
  return log_sums_of(queries, positive, positive_ids, negatives, lanes) - positive;
}

Tensor log_sum_of_products(Tensor queries, Tensor own, Tensor keys, Tensor bias) {
  const auto ids = [](Tensor like, double id) {
    return constant(*like.graph, id, {DType::kU32, {like.dim(0)}, like.type().extent});
  };
  return log_sums_of(queries, own, ids(queries, 0), {keys, ids(keys, 1), bias}, {});
}

Extent repeats_of_rows(Graph& graph, int64_t count) {
  if (count == 1) return Extent::rows();
  if (count > INT32_MAX / graph.row_capacity())
    throw InputError("a batch would have over 2^31 vectors; lower data.batch_size");
  return graph.declare(ListSpec{.kind = ListSpec::Kind::kRepeats, .max_length = count});
}

Tensor regroup(Tensor x, const Dims& dims, Extent extent) {
  if (x.type().extent == extent) return reshape(x, dims);
  return emit(*x.graph, primitive::Regroup{}, {x}, {x.type().dtype, dims, extent});
}

Tensor rolled_rows(Tensor matrix, int shift) {
  Graph& graph = *matrix.graph;
  const Tensor index = emit(graph, primitive::Index{IndexOf::kLaterRow, {.shift = shift}}, {},
                            {DType::kU32, {graph.row_capacity()}, Extent::rows()});
  return emit(graph, primitive::Gather{}, {matrix, index}, matrix.type());
}

Tensors gather_gradient(Tensor y, Tensor gradient) {
  const auto& index = *node_of(input_of(y, 1)).as<primitive::Index>();
  switch (index.what) {
    case IndexOf::kRow: return {reduce_tokens(Reduction::kSum, gradient)};
    case IndexOf::kPosition: return {segments(gradient, {.by_position = true})};
    case IndexOf::kLastToken: return {gathered(gradient, IndexOf::kRowIfLast, index.bag.extent)};
    case IndexOf::kLaterRow: return {rolled_rows(gradient, -index.bag.shift)};
    default: throw_bug("only gradients gather by that index");
  }
}

Tensors segment_gradient(Tensor y, Tensor gradient) {
  const auto& op = *node_of(y).as<primitive::SegmentReduce>();
  expect(!op.by_position && op.reduction != Reduction::kProduct, "that reduction has no gradient");
  const Tensor x = input_of(y, 0);
  const Extent tokens = x.type().extent;
  if (op.reduction == Reduction::kSum) return {to_tokens(gradient, tokens)};
  // An item that a history repeats ties with itself, so ties share the gradient.
  const Tensor is_chosen = equals(x, to_tokens(y, tokens));
  return {is_chosen *
          to_tokens(gradient / maximum(reduce_tokens(Reduction::kSum, is_chosen), 1), tokens)};
}

Tensors attention_gradient(Tensor y, Tensor gradient) {
  const AttentionRule& rule = node_of(y).as<primitive::Attention>()->rule;
  const Tensors x = inputs_of(y);
  Tensors inputs{gradient, y, second_result(y, with_width(y, rule.heads))};
  inputs.insert(inputs.end(), x.begin(), x.end());
  Tensors gradients{emit(*y.graph, primitive::AttentionGradient{rule}, inputs, x[0].type())};
  if (rule.buckets() > 0) gradients.push_back(second_result(gradients[0], x[1].type()));
  return gradients;
}

}  // namespace lockstep
