// The primitives of sequences, attention, and the softmax over candidates.
#include <algorithm>

#include "compiler/lower/lowering.h"
#include "compiler/passes/analysis.h"
#include "core/lists.h"

namespace lockstep {

int Lowering::live_count(Extent extent) {
  if (extent.is_rows()) return out_.batch.operand;
  return add_buffer({DType::kU8, {sizeof(int64_t)}}, {Space::kBatch, 0, out_.live_at(extent)});
}

int Lowering::add_index(IndexKernel kernel, int64_t count, int ids) {
  const int result = add_buffer({DType::kU32, {count}});
  if (kernel.bag.extent.is_list()) kernel.list = out_.plan.lists[kernel.bag.extent.list()];
  kernel.first_row = options_.first_row;
  std::vector uses{write(result), read(out_.batch.operand)};
  if (ids >= 0) kernel.ids = append(uses, read(ids));
  add_task(KernelSpec{kernel, {}, batch_at(IndexKernel::kBatch)}, uses);
  return result;
}

int Lowering::table_rows(const BagSource& bag, int ids) {
  for (const ListedRows& listed : listed_rows_) {
    if (listed.bag == bag && listed.ids == ids) return listed.rows;
  }
  const int rows = add_index({IndexOf::kTableRow, bag}, graph_.capacity_of(bag.extent), ids);
  listed_rows_.push_back({bag, ids, rows});
  return rows;
}

int Lowering::gather(int matrix, int index) {
  return compute({{.kind = Load::Kind::kGather,
                   .at = whole(matrix, node_->type.dims),
                   .width = node_->type.dims[1],
                   .ids = index}});
}

int Lowering::lower(const primitive::Index& op) {
  return add_index({op.what, op.bag}, node_->type.elements());
}

int Lowering::lower(const primitive::Gather&) {
  const int matrix = input(0);
  return gather(matrix, input(1));
}

int Lowering::lower(const primitive::SegmentReduce& op) {
  // The kernel widens 16-bit values as it reads them.
  const Node& source = graph_[node_->inputs[0]];
  const bool is_widened = is_cast(source) && size_of(graph_[source.inputs[0]].type.dtype) == 2;
  const int tokens = is_widened ? buffer_of(source.inputs[0]) : input(0);
  const int result = add_buffer(node_->type);
  const SegmentKernel kernel{op, out_.plan.lists[input_type(0).extent.list()], node_->type.dims[1]};
  add_task(KernelSpec{kernel, {}, batch_at(SegmentKernel::kBatch)},
           {write(result), read(out_.batch.operand), read(tokens)});
  return result;
}

void Lowering::add_attention(const AttentionRule& rule, size_t first, std::vector<BufferUse> uses) {
  AttentionKernel kernel{.rule = rule,
                         .list = out_.plan.lists[node_->type.extent.list()],
                         .head_width = input_type(first).dims[1] / 3 / rule.heads,
                         .backward = node_->is<primitive::AttentionGradient>(),
                         .allow_tf32 = options_.precision == Precision::kTf32};
  if (kernel.backward) {
    uses.push_back(write(add_buffer({DType::kF32, {kernel.list.capacity, rule.heads}})));
    uses.push_back(write(
        add_buffer({DType::kF32, {kernel.parts(graph_.row_capacity()) * rule.buckets() + 1}})));
  }
  if (rule.buckets() > 0) kernel.bias = append(uses, read(input(first + 1)));
  if (rule.time_buckets > 0) kernel.times = append(uses, read(input(first + 2)));
  add_task(KernelSpec{kernel, {}, batch_at(AttentionKernel::kBatch)}, uses);
}

int Lowering::lower(const primitive::Attention& op) {
  const int projections = input(op.kProjections);
  const int result = add_buffer(node_->type);
  const int log_sums = second_results_[result] =
      add_buffer({DType::kF32, {node_->type.dims[0], op.rule.heads}});
  add_attention(op.rule, op.kProjections,
                {read(out_.batch.operand), read(projections), write(result), write(log_sums)});
  return result;
}

int Lowering::lower(const primitive::AttentionGradient& op) {
  std::vector uses{read(out_.batch.operand), read(input(op.kProjections)), read(input(op.kResult)),
                   read(input(op.kLogSums)), read(input(op.kGradient))};
  const int result = add_buffer(node_->type);
  const int of_bias = second_results_[result] =
      add_buffer({DType::kF32, {std::max(op.rule.buckets(), 1)}});
  uses.insert(uses.end(), {write(result), write(of_bias)});
  add_attention(op.rule, op.kProjections, uses);
  return result;
}

CandidateKernel Lowering::candidate_kernel(std::vector<BufferUse>& uses) {
  for (size_t i = 0; i < CandidateInputs::kFirstOwn; ++i) uses.push_back(read(input(i)));
  const TensorType& queries = input_type(CandidateInputs::kQueries);
  const TensorType& keys = input_type(CandidateInputs::kKeys);
  // Enough runs to fill a GPU, unless they would be short.
  constexpr int64_t kVectorsSideBySide = 1 << 15;
  constexpr int64_t kShortestRun = 256;
  const bool backward = node_->is<primitive::CandidateGradient>();
  const int64_t parts =
      std::clamp<int64_t>(kVectorsSideBySide / (backward ? keys : queries).dims[0], 1,
                          ceil_div((backward ? queries : keys).dims[0], kShortestRun));
  return {.queries = queries.dims[0],
          .keys = keys.dims[0],
          .width = keys.dims[1],
          .live_queries_at = out_.live_at(queries.extent),
          .live_keys_at = out_.live_at(keys.extent),
          .backward = backward,
          .allow_tf32 = options_.precision == Precision::kTf32,
          .parts = options_.device == DeviceKind::kCuda ? parts : 1};
}

int Lowering::lower(const primitive::CandidateSoftmax& op) {
  std::vector<BufferUse> uses;
  CandidateKernel kernel = candidate_kernel(uses);
  uses.push_back(read(input(op.kPositive)));
  const int result = add_buffer(node_->type);
  const int log_sums = second_results_[result] = add_buffer({DType::kF32, {kernel.queries}});
  const int parts = add_buffer({DType::kF32, {kernel.working_floats()}});
  uses.insert(uses.end(), {write(log_sums), write(result), read(out_.batch.operand), write(parts)});
  if (node_->inputs.size() > op.kLanes) kernel.lanes = append(uses, read(input(op.kLanes)));
  add_task(KernelSpec{kernel, {}, batch_at(CandidateKernel::kBatch)}, uses);
  return result;
}

int Lowering::lower(const primitive::CandidateGradient& op) {
  std::vector<BufferUse> uses;
  CandidateKernel kernel = candidate_kernel(uses);
  uses.insert(uses.end(), {read(input(op.kGradient)), read(input(op.kLogSums))});
  const int result = add_buffer(node_->type);
  const int parts = add_buffer({DType::kF32, {kernel.working_floats()}});
  uses.insert(uses.end(), {write(result), read(out_.batch.operand), write(parts)});
  if (node_->inputs.size() > op.kLanes) kernel.lanes = append(uses, read(input(op.kLanes)));
  add_task(KernelSpec{kernel, {}, batch_at(CandidateKernel::kBatch)}, uses);
  return result;
}

}  // namespace lockstep
