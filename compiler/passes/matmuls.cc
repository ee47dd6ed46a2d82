// The passes that choose how a matmul runs.
#include "compiler/passes/analysis.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;

// Rows of a tensor-core operand start at multiples of 16 bytes.
constexpr int64_t kWidthMultiple = 8;

Tensor matmul_as_loops(const Matmul& op, Tensor a, Tensor b) {
  if (a.type().batched() && op.transpose_a) {
    return sum(reshape(a, {a.dim(0), -1, 1}) * reshape(b, {b.dim(0), 1, -1}), {0});
  }
  if (op.transpose_a) a = transpose(a, {1, 0});
  if (!op.transpose_b) b = transpose(b, {1, 0});
  return sum(reshape(a, {a.dim(0), 1, -1}) * reshape(b, {1, b.dim(0), -1}), {2});
}

// The row that `x` repeats, or a null tensor.
Tensor repeated_row(Tensor x) {
  if (!node_of(x).as<Broadcast>()) return {};
  const Tensor row = input_of(x, 0);
  return row.type() == TensorType{DType::kF32, {1, x.dim(1)}} ? row : Tensor{};
}

// select(gate > 0, product, 0), which is how a ReLU's gradient follows a matmul; or a null tensor.
Tensor gated_product(Rewriter& rewriter, const Node& node) {
  const auto is_zero = [](Tensor x) { return node_of(x).op == Primitive(Constant{0}); };
  const Tensor test = rewriter(node.inputs[0]);
  const Tensor product = rewriter(node.inputs[1]);
  const auto* matmul = node_of(product).as<Matmul>();
  if (!matmul || matmul->epilogue != Epilogue::kNone || rewriter.uses(node.inputs[1]) != 1 ||
      node_of(test).op != Primitive(Map{ScalarOp::kLess}) || !is_zero(input_of(test, 0)) ||
      !is_zero(rewriter(node.inputs[2])) || input_of(test, 1).type() != product.type()) {
    return {};
  }
  Matmul fused = *matmul;
  fused.epilogue = Epilogue::kGate;
  return emit(rewriter.graph(), fused,
              {input_of(product, 0), input_of(product, 1), input_of(test, 1)}, product.type());
}

// Attention and the softmax over candidates take BF16 even under FP16, so they need no loss scale.
// A null tensor for other nodes.
Tensor in_bf16(Rewriter& rewriter, const Graph& graph, int id) {
  const Node& node = graph[id];
  const auto narrowed = [&](std::initializer_list<int> inputs, DType result) {
    Tensors x = rewriter.inputs(id);
    for (const int input : inputs) {
      const bool was_narrow =
          is_cast(node_of(x[input])) && input_of(x[input], 0).type().dtype == DType::kBF16;
      x[input] = was_narrow ? input_of(x[input], 0) : cast(x[input], DType::kBF16);
    }
    const TensorType type{result, node.type.dims, node.type.extent};
    return cast(emit(rewriter.graph(), node.op, x, type), DType::kF32);
  };
  if (node.is<Attention>()) return narrowed({Attention::kProjections}, DType::kBF16);
  if (const auto* op = node.as<AttentionGradient>()) {
    return narrowed({op->kGradient, op->kResult, op->kProjections}, DType::kBF16);
  }
  if (node.is<CandidateSoftmax, CandidateGradient>()) {
    return narrowed({CandidateInputs::kQueries, CandidateInputs::kKeys}, DType::kF32);
  }
  if (!node.is<SecondResult>()) return {};
  const Tensor first = rewriter(node.inputs[0]);
  return emit(rewriter.graph(), node.op, {is_cast(node_of(first)) ? input_of(first, 0) : first},
              node.type);
}

TensorType padded(TensorType type) {
  if (!type.batched()) type.dims[0] = round_up(type.dims[0], kWidthMultiple);
  type.dims[1] = round_up(type.dims[1], kWidthMultiple);
  return type;
}

}  // namespace

Graph expand_thin_matmuls(const Graph& graph, const CompileOptions&) {
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const auto* op = graph[id].as<Matmul>();
    if (!op || !is_thin_matmul(graph, graph[id])) return {};
    const Tensors x = rewriter.inputs(id);
    return matmul_as_loops(*op, x[0], x[1]);
  });
}

Graph fuse_matmul_epilogues(const Graph& graph, const CompileOptions& options) {
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    const auto* op = node.as<Map>();
    if (!op || !node.type.batched()) return {};
    if (op->op == ScalarOp::kSelect && uses_tensor_cores(options))
      return gated_product(rewriter, node);
    if (rewriter.uses(node.inputs[0]) != 1) return {};
    const Tensor product = rewriter(node.inputs[0]);
    const auto* matmul = node_of(product).as<Matmul>();
    if (!matmul || has_relu(matmul->epilogue) || has_gate(matmul->epilogue)) return {};
    Matmul fused = *matmul;
    Tensors operands = inputs_of(product);
    if (op->op == ScalarOp::kRelu) {
      fused.epilogue = has_bias(fused.epilogue) ? Epilogue::kBiasRelu : Epilogue::kRelu;
    } else if (op->op == ScalarOp::kAdd && !has_bias(fused.epilogue)) {
      const Tensor bias = repeated_row(rewriter(node.inputs[1]));
      if (!bias) return {};
      fused.epilogue = Epilogue::kBias;
      operands.push_back(bias);
    } else {
      return {};
    }
    return emit(rewriter.graph(), fused, operands, node.type);
  });
}

Graph pad_matmuls(const Graph& graph, const CompileOptions& options) {
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (!node.as<Matmul>()) return {};
    Tensors x = rewriter.inputs(id);
    Matmul op = *node.as<Matmul>();
    // Tensor cores read 32-bit operands only along k, and weights are cheap to transpose.
    if (options.precision == Precision::kTf32 && node.type.batched() && !op.transpose_b) {
      x[1] = transpose(x[1], {1, 0});
      op.transpose_b = true;
    }
    for (size_t i = 0; i < x.size(); ++i) {
      const Dims dims = padded(x[i].type()).dims;
      x[i] = pad(x[i], 1, dims[1]);
      if (i < 2) x[i] = pad(x[i], 0, dims[0]);
    }
    const Tensor product = emit(rewriter.graph(), op, x, padded(node.type));
    return slice(slice(product, 1, 0, node.type.dims[1]), 0, 0, node.type.dims[0]);
  });
}

Graph lower_precision(const Graph& graph, const CompileOptions& options) {
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (!node.is<Matmul, SliceMatmul>()) return in_bf16(rewriter, graph, id);
    const DType narrow = options.precision == Precision::kFp16 ? DType::kF16 : DType::kBF16;
    const Tensors x =
        map_each(rewriter.inputs(id), [&](Tensor each) { return cast(each, narrow); });
    TensorType type = node.type;
    if (type.batched()) type.dtype = narrow;
    return cast(emit(rewriter.graph(), node.op, x, type), DType::kF32);
  });
}

}  // namespace lockstep
