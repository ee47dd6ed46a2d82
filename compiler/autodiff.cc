#include "compiler/autodiff.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/sequences.h"

namespace lockstep {
namespace {

using namespace primitive;

// The gradients of y = op(x...), given y's gradient g. Missing ones are zero.
Tensors scalar_gradient(ScalarOp op, const Tensors& x, Tensor y, Tensor g) {
  const Tensor zero = constant(*g.graph, 0);
  switch (op) {
    case ScalarOp::kCopy: return {g};
    case ScalarOp::kNeg: return {-g};
    case ScalarOp::kAbs: return {g * ((x[0] > 0) - (x[0] < 0))};
    case ScalarOp::kExp: return {g * y};
    case ScalarOp::kLog: return {g / x[0]};
    case ScalarOp::kLog1p: return {g / (x[0] + 1)};
    case ScalarOp::kSqrt: return {g * 0.5 / y};
    case ScalarOp::kTanh: return {g * (1 - y * y)};
    case ScalarOp::kSigmoid: return {g * y * (1 - y)};
    case ScalarOp::kSoftplus: return {g * map(ScalarOp::kSigmoid, {x[0]})};
    case ScalarOp::kRelu: return {select(y > 0, g, zero)};
    case ScalarOp::kCos: return {g * map(ScalarOp::kCos, {x[0] + std::numbers::pi / 2})};
    case ScalarOp::kErf:
      return {g * (2 * std::numbers::inv_sqrtpi) * map(ScalarOp::kExp, {-(x[0] * x[0])})};
    case ScalarOp::kAdd: return {g, g};
    case ScalarOp::kSub: return {g, -g};
    case ScalarOp::kMul: return {g * x[1], g * x[0]};
    case ScalarOp::kDiv: return {g / x[1], -g * y / x[1]};
    case ScalarOp::kPow:
      return {g * x[1] * map(ScalarOp::kPow, {x[0], x[1] - 1}), g * y * logarithm(x[0])};
    case ScalarOp::kMax: return {select(x[0] > x[1], g, zero), select(x[0] > x[1], zero, g)};
    case ScalarOp::kMin: return {select(x[0] < x[1], g, zero), select(x[0] < x[1], zero, g)};
    case ScalarOp::kSelect: return {{}, select(x[0], g, zero), select(x[0], zero, g)};
    case ScalarOp::kFloor:
    case ScalarOp::kIsFinite:
    case ScalarOp::kLess:
    case ScalarOp::kEqual: return {};
  }
  throw_bug("unknown scalar op");
}

Tensor reduce_gradient(Reduction reduction, Tensor x, Tensor y, Tensor g) {
  if (reduction == Reduction::kSum) return broadcast(g, x.type());
  if (reduction == Reduction::kProduct) return g * y / x;
  return g * map(ScalarOp::kEqual, {x, y});
}

Tensor broadcast_gradient(Tensor x, Tensor g) {
  std::vector<int> axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool became_rows = axis == 0 && g.type().batched() && !x.type().batched();
    if (became_rows || x.dim(axis) != g.dim(axis)) axes.push_back(axis);
  }
  return sum(g, axes, true);
}

Tensors matmul_gradient(const Tensors& x, Tensor g, bool ta, bool tb) {
  // Within a row, the gradient of x x' needs one matmul, not two.
  if (g.rank() == 3 && x[0].id == x[1].id && !ta && tb) {
    return {matmul(g + transpose(g, {0, 2, 1}), x[0])};
  }
  return {ta ? matmul(x[1], g, tb, true) : matmul(g, x[1], false, !tb),
          tb ? matmul(g, x[0], true, ta) : matmul(x[0], g, !ta, false)};
}

struct SliceGradient {
  Slice slice;
  Tensor gradient;
};

// Joins slices that do not overlap into one tensor, so that many slices cost no more than one.
Tensors join_slices(const TensorType& whole, std::vector<SliceGradient> slices) {
  std::stable_sort(slices.begin(), slices.end(),
                   [](const auto& a, const auto& b) { return a.slice.begin < b.slice.begin; });
  Tensors joined;
  while (!slices.empty()) {
    const int axis = slices[0].slice.axis;
    Tensors pieces;
    std::vector<SliceGradient> others;
    int64_t end = 0;
    for (const auto& [slice, gradient] : slices) {
      if (slice.axis != axis || slice.begin < end) {
        others.push_back({slice, gradient});
        continue;
      }
      TensorType gap = gradient.type();
      gap.dims[axis] = slice.begin - end;
      if (gap.dims[axis] > 0) pieces.push_back(constant(*gradient.graph, 0, gap));
      pieces.push_back(gradient);
      end = slice.begin + gradient.dim(axis);
    }
    joined.push_back(pad(concat(pieces, axis), axis, whole.dims[axis]));
    slices = std::move(others);
  }
  return joined;
}

// Each primitive's gradient rule: the gradients of y's inputs, given y's gradient g. Missing ones
// are zero. Slices and lookups are only noted, by their input, since they are joined later.
Tensors input_gradients(Tensor y, Tensor g, std::map<int, std::vector<SliceGradient>>& sliced,
                        std::map<int, RowGradient>& looked_up) {
  Tensors x = inputs_of(y);
  return match(
      node_of(y).op, [&](const Map& op) { return scalar_gradient(op.op, x, y, g); },
      [&](const Reduce& op) { return Tensors{reduce_gradient(op.reduction, x[0], y, g)}; },
      [&](const Reshape&) { return Tensors{reshape(g, x[0].dims())}; },
      [&](const Regroup&) { return Tensors{regroup(g, x[0].dims(), x[0].type().extent)}; },
      [&](const Broadcast&) { return Tensors{broadcast_gradient(x[0], g)}; },
      [&](const Transpose& op) {
        std::vector<int> inverse(op.permutation.size());
        for (int axis = 0; axis < y.rank(); ++axis) inverse[op.permutation[axis]] = axis;
        return Tensors{transpose(g, inverse)};
      },
      [&](const Concat& op) {
        int64_t end = 0;
        return map_each(x, [&](Tensor piece) {
          const int64_t begin = std::exchange(end, end + piece.dim(op.axis));
          return slice(g, op.axis, begin, end);
        });
      },
      [&](const OneOf<Matmul, SliceMatmul> auto& op) {
        return matmul_gradient(x, g, op.transpose_a, op.transpose_b);
      },
      [&](const CustomGradient& op) {
        Tensors gradients = (*op.rule)(g);
        gradients.insert(gradients.begin(), Tensor{});
        return gradients;
      },
      [&](const Slice& op) {
        sliced[x[0].id].push_back({op, g});
        return Tensors{};
      },
      [&](const Lookup&) {
        looked_up[x[0].id].terms.push_back({y, g});
        return Tensors{};
      },
      [&](const Gather&) { return gather_gradient(y, g); },
      [&](const SegmentReduce&) { return segment_gradient(y, g); },
      [&](const Attention&) { return attention_gradient(y, g); },
      [](const OneOf<Input, State, Constant, Iota, Random, BagSize, Index> auto&) {
        return Tensors{};
      },
      // No gradient passes through these. Collectives and softmaxes get theirs by with_gradient.
      [](const OneOf<Communicate, ListEntries, SecondResult, Stack, AttentionGradient,
                     CandidateSoftmax, CandidateGradient, ScatterRows, UpdateRows, TableCall,
                     Assign, Output> auto&) { return Tensors{}; });
}

}  // namespace

Gradients::Gradients(Tensor loss, double seed) {
  Graph& graph = *loss.graph;
  const std::string outer_source = graph.source();
  std::map<int, std::vector<SliceGradient>> sliced;
  accumulate(loss, constant(graph, seed, loss.type()));
  for (int id = loss.id; id >= 0; --id) {
    const Tensor y{&graph, id};
    const Node& node = graph[id];
    graph.set_source(node.source + " gradient");
    if (const auto slices = sliced.find(id); slices != sliced.end()) {
      for (Tensor whole : join_slices(node.type, slices->second)) accumulate(y, whole);
    }
    const Tensor g = dense(y);
    if (!g) continue;
    const Tensors gradients = input_gradients(y, g, sliced, rows_);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i]) accumulate(input_of(y, i), gradients[i]);
    }
  }
  for (auto& [table, gradient] : rows_) std::ranges::reverse(gradient.terms);
  graph.set_source(outer_source);
}

Tensor Gradients::dense(Tensor x) const {
  const auto found = dense_.find(x.id);
  return found == dense_.end() ? Tensor{} : found->second;
}

RowGradient Gradients::rows(Tensor table) const {
  const auto found = rows_.find(table.id);
  return found == rows_.end() ? RowGradient{} : found->second;
}

Tensor Gradients::whole(Tensor x) const {
  if (rows(x).terms.empty()) return dense(x) ? dense(x) : constant(*x.graph, 0, x.type());
  return dense(x) ? dense(x) + to_dense(rows(x)) : to_dense(rows(x));
}

void Gradients::accumulate(Tensor x, Tensor gradient) {
  expect(gradient.dims() == x.dims(), "a gradient has another shape than its value");
  Tensor& total = dense_[x.id];
  total = total ? total + gradient : gradient;
}

}  // namespace lockstep
