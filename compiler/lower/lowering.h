// Gives each node a buffer, and the stages or the task that fill it.
#pragma once

#include <map>
#include <vector>

#include "compiler/lower/lowered.h"

namespace lockstep {

// Each `lower` takes the node at hand, and gives the buffer of its value, or -1 for an effect.
class Lowering {
 public:
  Lowering(const Graph& graph, const CompileOptions& options);

  Lowered run() &&;

 private:
  struct Sorted {
    int entries;
    int runs;
  };

  int input(size_t i) { return buffer_of(node_->inputs[i]); }
  const TensorType& input_type(size_t i) const { return graph_[node_->inputs[i]].type; }
  static BufferUse read(int buffer) { return {buffer, true, false}; }
  static BufferUse write(int buffer) { return {buffer, false, true}; }
  static Access whole(int buffer, const Dims& dims) {
    return {buffer, 0, contiguous_strides(dims)};
  }

  // lower.cc
  // Lowers the node now, unless that has been done.
  int buffer_of(int id);
  int add_buffer(const TensorType& type, Range range = {});
  // Whether the node's collectives must keep their place in the graph's order.
  bool takes_turns() const;
  void add_task(Work work, std::vector<BufferUse> uses);
  // For a task whose operand of that number is the batch.
  BatchAccess batch_at(int operand) const;
  int lower(const primitive::Input& op);
  int lower(const primitive::State& op);
  int lower(const primitive::SecondResult& op);
  int lower(const primitive::Reshape& op);
  int lower(const primitive::Regroup& op);
  static int lower(const primitive::CustomGradient& op);
  int lower(const primitive::Communicate& op);
  int lower(const primitive::Assign& op);
  int lower(const primitive::Output& op);

  // lower_stages.cc
  // A stage that stores op(loads).
  Stage stage_of(const Dims& dims, std::vector<Load> loads, Access to,
                 ScalarOp op = ScalarOp::kCopy) const;
  void add_stages(std::vector<Stage> stages, Extent extent);
  // The node's value as op(loads), in a new buffer.
  int compute(std::vector<Load> loads, ScalarOp op = ScalarOp::kCopy);
  void copy(int from, int to, const TensorType& type);
  int copy_of(int buffer, const TensorType& type);
  // The node's value as the sum of `count` partial ones.
  int add_partials(int buffer, int64_t count);
  int lower(const primitive::Constant& op);
  int lower(const primitive::Iota& op);
  int lower(const primitive::Random& op);
  int lower(const primitive::BagSize& op);
  int lower(const primitive::Slice& op);
  int lower(const primitive::Transpose& op);
  int lower(const primitive::Broadcast& op);
  int lower(const primitive::Concat& op);
  int lower(const primitive::Map& op);
  int lower(const primitive::Lookup& op);
  int lower(const primitive::Reduce& op);

  // lower_products.cc
  // Stages store zeros past the live rows, and a matmul without a bias keeps them.
  bool has_zero_tail(int id) const;
  // If `op` sums the columns of a gated matmul, makes the matmul's kernel do that, and returns the
  // buffer of its partial sums. Otherwise returns -1.
  int column_sums(const primitive::Reduce& op);
  int lower(const primitive::Matmul& op);
  int lower(const primitive::SliceMatmul& op);

  // lower_rows.cc
  // Whether the node only brings a row update its entries or the gradients of all ranks.
  bool serves_update(const Node& node) const;
  Sorted sort(int entries, int64_t table_rows);
  // `arguments` are the kernel's operands from its first state on.
  void add_update(UpdateRowsKernel kernel, const primitive::RowSource& rows,
                  const std::vector<BufferUse>& arguments);
  int lower(const primitive::ListEntries& op);
  int lower(const primitive::Stack& op);
  int lower(const primitive::ScatterRows& op);
  int lower(const primitive::UpdateRows& op);
  int lower(const primitive::TableCall& op);

  // lower_sequences.cc
  // A buffer that opens with the live count.
  int live_count(Extent extent);
  int add_index(IndexKernel kernel, int64_t count, int ids = -1);
  // IndexOf::kTableRow for a bag of a list. `ids` is the buffer of RowEntriesKernel::ids, or -1.
  int table_rows(const BagSource& bag, int ids);
  int gather(int matrix, int index);

  // `first` is the number of the node's input that has the projections.
  void add_attention(const AttentionRule& rule, size_t first, std::vector<BufferUse> uses);
  CandidateKernel candidate_kernel(std::vector<BufferUse>& uses);
  int lower(const primitive::Index& op);
  int lower(const primitive::Gather& op);
  int lower(const primitive::SegmentReduce& op);
  int lower(const primitive::Attention& op);
  int lower(const primitive::AttentionGradient& op);
  int lower(const primitive::CandidateSoftmax& op);
  int lower(const primitive::CandidateGradient& op);

  const Graph& graph_;
  const CompileOptions& options_;
  Lowered out_;
  std::vector<int> buffer_of_;
  // The node at hand.
  const Node* node_ = nullptr;
  // For each state buffer that is assigned, the buffer that it takes.
  std::map<int, int> next_value_;
  // The token that collectives which take turns pass on.
  int turn_ = -1;
  // For each gated matmul, the operation that it became.
  std::map<const Node*, size_t> gated_products_;
  // By the buffer of the first.
  std::map<int, int> second_results_;
  struct ListedRows {
    BagSource bag;
    int ids;
    int rows;
  };
  std::vector<ListedRows> listed_rows_;
  // By the buffer of the entries, and the bits of a row's number.
  std::map<std::pair<int, int>, Sorted> sorted_;
};

}  // namespace lockstep
