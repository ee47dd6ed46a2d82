// Matmuls: large ones are tasks, and those within a row are loops.
#include <utility>

#include "compiler/lower/lowering.h"
#include "compiler/passes/analysis.h"

namespace lockstep {

using namespace primitive;

int Lowering::lower(const SliceMatmul& op) {
  const Dims& dims = node_->type.dims;
  const Dims a = contiguous_strides(input_type(0).dims);
  const Dims b = contiguous_strides(input_type(1).dims);
  const int a_sum = op.transpose_a ? 1 : 2;
  const int b_sum = op.transpose_b ? 2 : 1;
  // A CPU adds into the result, which must therefore be f32.
  const int sums =
      add_buffer({options_.device == DeviceKind::kCuda ? node_->type.dtype : DType::kF32, dims});
  Access to = whole(sums, dims);
  to.strides.push_back(0);
  Stage stage = stage_of({dims[0], dims[1], dims[2], input_type(0).dims[a_sum]},
                         {{.at = {input(0), 0, {a[0], a[3 - a_sum], 0, a[a_sum]}}},
                          {.at = {input(1), 0, {b[0], 0, b[3 - b_sum], b[b_sum]}}}},
                         to, ScalarOp::kMul);
  stage.reduced.back() = true;
  stage.stores[0].reduces = true;
  stage.tensor_cores = uses_tensor_cores(options_);
  add_stages({stage}, node_->type.extent);
  return out_.buffers[sums].dtype == node_->type.dtype ? sums : copy_of(sums, node_->type);
}

bool Lowering::has_zero_tail(int id) const {
  const Node& node = graph_[id];
  if (const auto* matmul = node.as<Matmul>()) {
    return has_gate(matmul->epilogue) ||
           (!has_bias(matmul->epilogue) && has_zero_tail(node.inputs[0]));
  }
  if (node.is<Reshape, Regroup>()) return has_zero_tail(node.inputs[0]);
  return node.is<Constant, Random, BagSize, Slice, Transpose, Broadcast, Concat, Map, Reduce,
                 SliceMatmul, Lookup, Gather, SegmentReduce, Attention, AttentionGradient>();
}

int Lowering::lower(const Matmul& op) {
  std::vector<BufferUse> uses;
  for (size_t i = 0; i < 2; ++i) {
    // A sum over rows needs zeros in one tail, and no NaN in the other.
    const bool undefined = out_.buffers[input(i)].range.space == Space::kBatch;
    const bool needs_zeros = i == 1 && input_type(1).batched() &&
                             !has_zero_tail(node_->inputs[0]) && !has_zero_tail(node_->inputs[1]);
    uses.push_back(read(undefined || needs_zeros ? copy_of(input(i), input_type(i)) : input(i)));
  }
  const int result = add_buffer(node_->type);
  uses.push_back(write(result));
  if (has_bias(op.epilogue) || has_gate(op.epilogue)) uses.push_back(read(input(2)));
  KernelSpec spec{MatmulKernel{
      node_->type.dims[0], node_->type.dims[1], input_type(0).dims[op.transpose_a ? 0 : 1],
      op.transpose_a, op.transpose_b, op.epilogue, options_.precision == Precision::kTf32}};
  if (has_gate(op.epilogue)) {
    spec.batch = batch_at(append(uses, read(live_count(node_->type.extent))));
    gated_products_[node_] = out_.operations.size();
  }
  if (const Extent extent = input_type(0).extent;
      extent.is_list() && options_.device == DeviceKind::kCpu) {
    std::get<MatmulKernel>(spec.body).live = append(uses, read(live_count(extent)));
  }
  add_task(spec, uses);
  return result;
}

int Lowering::column_sums(const Reduce& op) {
  int id = node_->inputs[0];
  if (is_cast(graph_[id])) id = graph_[id].inputs[0];
  const auto* matmul = graph_[id].as<Matmul>();
  if (!matmul || !has_gate(matmul->epilogue) || op.axes != std::vector{0} ||
      node_->type.dtype != DType::kF32)
    return -1;
  Task& task = *out_.operations[gated_products_.at(&graph_[id])].task;
  auto& kernel = std::get<MatmulKernel>(std::get<KernelSpec>(task.work).body);
  if (std::exchange(kernel.epilogue, Epilogue::kGateAndSums) == Epilogue::kGate) {
    const int64_t elements = ceil_div(kernel.m, kRowsInColumnSum) * kernel.n;
    task.uses.push_back(write(add_buffer({DType::kF32, {elements}})));
  }
  return task.uses[MatmulKernel::kColumnSums].buffer;
}

}  // namespace lockstep
