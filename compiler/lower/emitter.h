// What the lowerings of all primitives share: the node at hand, and ways to add buffers and tasks.
#pragma once

#include <vector>

#include "compiler/lower/lowered.h"

namespace lockstep {

class Emitter {
 protected:
  Emitter(const Graph& graph, const CompileOptions& options)
      : graph_(graph), options_(options), buffer_of_(graph.size(), -1) {}

  int input(size_t i) const { return buffer_of_[node_->inputs[i]]; }
  const TensorType& input_type(size_t i) const { return graph_[node_->inputs[i]].type; }

  static BufferUse read(int buffer) { return {buffer, true, false}; }
  static BufferUse write(int buffer) { return {buffer, false, true}; }

  int add_buffer(const TensorType& type, Range range = {}) {
    range.bytes = type.bytes();
    out_.buffers.push_back({type.dtype, type.elements(), range});
    return static_cast<int>(out_.buffers.size()) - 1;
  }

  void add_task(Work work, std::vector<BufferUse> uses) {
    if (auto* spec = std::get_if<KernelSpec>(&work)) {
      for (const auto& [buffer, reads, writes] : uses) {
        const BufferInfo& info = out_.buffers[buffer];
        spec->operands.push_back({info.dtype, info.elements, reads, writes});
      }
    }
    out_.operations.push_back({.task = Task{std::move(work), std::move(uses), node_->source}});
  }

  // For a task whose operand of that number is the batch.
  BatchAccess batch_at(int operand) const {
    BatchAccess batch = out_.batch;
    batch.operand = operand;
    return batch;
  }

  int collective(Collective::Kind kind, int from) {
    const BufferInfo info = out_.buffers[from];
    const int64_t copies = kind == Collective::Kind::kAllGather ? options_.ranks : 1;
    const int to = add_buffer({info.dtype, {info.elements * copies}});
    add_task(Collective{kind, info.dtype, info.elements}, {read(from), write(to)});
    return to;
  }

  const Graph& graph_;
  const CompileOptions& options_;
  Lowered out_;
  std::vector<int> buffer_of_;
  // The node being lowered.
  int id_ = 0;
  const Node* node_ = nullptr;
};

}  // namespace lockstep
