#include <algorithm>

#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "compiler/sequences.h"

namespace lockstep {
namespace {

using namespace primitive;

bool is_constant(Tensor x, double value) {
  const auto* number = node_of(x).as<Constant>();
  return number && number->value == value;
}

bool is_widened(Tensor x) {
  return is_cast(node_of(x)) && size_of(input_of(x, 0).type().dtype) < size_of(x.type().dtype);
}

// Layout changes go beneath a widening cast, here and for slices and concatenations, so that they
// move fewer bytes.
Tensor fold_reshape(Tensor x, const Dims& dims) {
  if (is_widened(x)) return cast(fold_reshape(input_of(x, 0), dims), x.type().dtype);
  return reshape(node_of(x).as<Reshape>() ? input_of(x, 0) : x, dims);
}

Tensor fold_regroup(Tensor x, const TensorType& type) {
  if (is_widened(x)) return cast(fold_regroup(input_of(x, 0), type), x.type().dtype);
  if (node_of(x).is<Reshape, Regroup>()) return fold_regroup(input_of(x, 0), type);
  return regroup(x, type.dims, type.extent);
}

Tensor flatten_rows(Tensor x) { return fold_reshape(x, {x.dim(0), -1}); }

Tensor fold_slice(Tensor x, int axis, int64_t begin, int64_t end) {
  if (is_widened(x)) return cast(fold_slice(input_of(x, 0), axis, begin, end), x.type().dtype);
  // Slices of axis 1 become slices of columns, where neighbours are seen to be neighbours.
  if (axis == 1 && x.rank() > 2) {
    Dims dims = x.dims();
    const int64_t inner = x.type().elements() / dims[0] / dims[1];
    dims[1] = end - begin;
    return fold_reshape(fold_slice(flatten_rows(x), 1, begin * inner, end * inner), dims);
  }
  const Node& node = node_of(x);
  if (const auto* outer = node.as<Slice>(); outer && outer->axis == axis) {
    return slice(input_of(x, 0), axis, outer->begin + begin, outer->begin + end);
  }
  if (const auto* joined = node.as<Concat>(); joined && joined->axis == axis) {
    int64_t first = 0;
    for (Tensor piece : inputs_of(x)) {
      if (begin >= first && end <= first + piece.dim(axis)) {
        return cast(fold_slice(piece, axis, begin - first, end - first), node.type.dtype);
      }
      first += piece.dim(axis);
    }
  }
  return slice(x, axis, begin, end);
}

// The two as one slice, or a null tensor if `b` does not follow `a` in the same tensor.
Tensor join_neighbours(Tensor a, Tensor b, int axis) {
  const auto* first = node_of(a).as<Slice>();
  const auto* second = node_of(b).as<Slice>();
  if (!first || !second || first->axis != axis || second->axis != axis ||
      node_of(a).inputs != node_of(b).inputs || first->begin + a.dim(axis) != second->begin) {
    return {};
  }
  return slice(input_of(a, 0), axis, first->begin, second->begin + b.dim(axis));
}

Tensor fold_concat(const Tensors& pieces, int axis, const TensorType& type) {
  const auto is_reshaped = [](Tensor x) { return node_of(x).is<Reshape>(); };
  if (axis == 1 && type.rank() > 2 && std::ranges::all_of(pieces, is_reshaped)) {
    const TensorType flat{type.dtype, {type.dims[0], type.elements() / type.dims[0]}, type.extent};
    return fold_reshape(fold_concat(map_each(pieces, flatten_rows), 1, flat), type.dims);
  }
  const DType narrow = is_widened(pieces[0]) ? input_of(pieces[0], 0).type().dtype : type.dtype;
  const auto is_as_narrow = [&](Tensor x) {
    return is_widened(x) && input_of(x, 0).type().dtype == narrow;
  };
  if (size_of(narrow) == 2 && std::ranges::all_of(pieces, is_as_narrow)) {
    const Tensors sources = map_each(pieces, [](Tensor x) { return input_of(x, 0); });
    return cast(fold_concat(sources, axis, {narrow, type.dims, type.extent}), type.dtype);
  }
  Tensors kept;
  for (Tensor piece : pieces) {
    if (const Tensor both = kept.empty() ? Tensor{} : join_neighbours(kept.back(), piece, axis)) {
      kept.back() = both;
    } else {
      kept.push_back(piece);
    }
  }
  if (kept.size() == 1) return cast(kept[0], type.dtype);
  return emit(*kept[0].graph, Concat{axis}, kept, type);
}

// A piece that is itself a concatenation, with no other use, is replaced by its own pieces.
Tensors flattened_pieces(Rewriter& rewriter, const Node& node) {
  Tensors pieces;
  for (int input : node.inputs) {
    const Tensor piece = rewriter(input);
    const bool opens = node_of(piece).op == node.op && rewriter.uses(input) == 1;
    for (Tensor part : opens ? inputs_of(piece) : Tensors{piece}) pieces.push_back(part);
  }
  return pieces;
}

// A concatenation that nothing else uses can store the narrower type at once. So can any value that
// is regrouped, since no kernel spans that.
Tensor fold_cast(Rewriter& rewriter, const Graph& graph, const Node& node) {
  const Tensor x = rewriter(node.inputs[0]);
  if (is_widened(x)) return cast(input_of(x, 0), node.type.dtype);
  int source = node.inputs[0];
  while (graph[source].is<Reshape, Regroup>() && rewriter.uses(source) == 1)
    source = graph[source].inputs[0];
  const Tensor whole = rewriter(source);
  const Node joined = node_of(whole);
  const bool is_joined = joined.is<Concat>() && rewriter.uses(source) == 1;
  const bool is_regrouped = joined.type.extent != node.type.extent;
  if (!(is_joined || is_regrouped) || size_of(node.type.dtype) >= size_of(joined.type.dtype))
    return cast(x, node.type.dtype);
  TensorType type = joined.type;
  type.dtype = node.type.dtype;
  const Tensor narrow = is_joined ? Tensor{x.graph, x.graph->add(joined.op, joined.inputs, type)}
                                  : cast(whole, type.dtype);
  return regroup(narrow, node.type.dims, node.type.extent);
}

Tensor fold_identity(ScalarOp op, const Tensors& x, DType dtype) {
  const bool sums = op == ScalarOp::kAdd || op == ScalarOp::kSub;
  if (!sums && op != ScalarOp::kMul && op != ScalarOp::kDiv) return {};
  const double identity = sums ? 0 : 1;
  if (is_constant(x[1], identity)) return cast(x[0], dtype);
  const bool commutes = op == ScalarOp::kAdd || op == ScalarOp::kMul;
  return commutes && is_constant(x[0], identity) ? cast(x[1], dtype) : Tensor{};
}

}  // namespace

Graph simplify(const Graph& graph) {
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (node.inputs.empty()) return {};
    const Tensor x = rewriter(node.inputs[0]);
    if (node.as<CustomGradient>()) return x;
    if (const auto* number = node_of(x).as<Constant>(); number && only_moves(node)) {
      return constant(rewriter.graph(), number->value, node.type);
    }
    if (node.as<Reshape>()) return fold_reshape(x, node.type.dims);
    if (node.as<Regroup>()) return fold_regroup(x, node.type);
    if (const auto* op = node.as<Slice>()) {
      return fold_slice(x, op->axis, op->begin, op->begin + node.type.dims[op->axis]);
    }
    if (const auto* op = node.as<Concat>()) {
      return fold_concat(flattened_pieces(rewriter, node), op->axis, node.type);
    }
    if (const auto* op = node.as<Map>()) {
      return op->op == ScalarOp::kCopy
                 ? fold_cast(rewriter, graph, node)
                 : fold_identity(op->op, rewriter.inputs(id), node.type.dtype);
    }
    return {};
  });
}

}  // namespace lockstep
