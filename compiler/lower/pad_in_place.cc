#include <algorithm>
#include <utility>

#include "compiler/lower/lowered.h"

namespace lockstep {
namespace {

// Whether the operation copies a whole buffer to the front of wider rows, and the rest is constant.
bool only_pads(const Lowered& lowered, const Operation& operation) {
  const std::vector<Stage>& stages = operation.stages;
  if (!operation.batched() || stages.size() != 2 || !stages[1].loads.empty()) return false;
  const Stage& copy = stages[0];
  if (copy.rank() < 2 || copy.loads.size() != 1 || copy.loads[0].kind != Load::Kind::kMemory ||
      copy.expr.operation_count() > 0) {
    return false;
  }
  const Access& from = copy.loads[0].at;
  const Access& to = copy.stores[0].at;
  const BufferInfo& plain = lowered.buffers[from.operand];
  const BufferInfo& padded = lowered.buffers[to.operand];
  return plain.in_arena() && padded.in_arena() && plain.dtype == padded.dtype &&
         plain.elements == element_count(copy.dims) && from.offset == 0 && to.offset == 0 &&
         from.strides == contiguous_strides(copy.dims) &&
         std::equal(from.strides.begin() + 1, from.strides.end(), to.strides.begin() + 1);
}

// Whether every access to the buffer would still be right if its rows were further apart.
bool can_spread_rows(const Lowered& lowered, int buffer, Extent extent) {
  for (const Operation& operation : lowered.operations) {
    if (std::ranges::count(operation.uses(), buffer, &BufferUse::buffer) == 0) continue;
    if (operation.task || operation.extent != extent) return false;
    for (const Stage& stage : operation.stages) {
      const auto is_fixed = [&](const Access& at) {
        return at.operand == buffer &&
               (stage.tensor_cores ||
                std::ranges::count(stage.loads, Load::Kind::kGather, &Load::kind) > 0 ||
                !stays_in_row(stage, at, lowered.buffers[buffer]));
      };
      if (stage.any_access(is_fixed) || std::ranges::count(stage.loads, buffer, &Load::ids) > 0)
        return false;
    }
  }
  return true;
}

}  // namespace

void pad_in_place(Lowered& lowered) {
  std::vector<Operation>& operations = lowered.operations;
  for (auto pad = operations.begin(); pad != operations.end(); ++pad) {
    if (!only_pads(lowered, *pad)) continue;
    const int plain = pad->stages[0].loads[0].at.operand;
    const Access padded = pad->stages[0].stores[0].at;
    const auto producer = std::find_if(operations.begin(), pad, [&](const Operation& operation) {
      return !operation.stages.empty() && operation.stages[0].stores[0].at.operand == plain;
    });
    if (producer == pad || producer->stages[0].reduces() ||
        !can_spread_rows(lowered, plain, pad->extent)) {
      continue;
    }
    producer->stages.push_back(std::move(pad->stages[1]));
    pad->stages.clear();
    for (Operation& operation : operations) {
      for (Stage& stage : operation.stages) {
        stage.for_each_access([&](Access& at) {
          if (at.operand != plain) return;
          at.operand = padded.operand;
          at.strides[0] = padded.strides[0];
        });
      }
    }
  }
  std::erase_if(operations, [](const Operation& operation) {
    return !operation.task && operation.stages.empty();
  });
}

}  // namespace lockstep
