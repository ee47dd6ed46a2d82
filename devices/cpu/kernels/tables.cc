// Runs the table kernels' phases as plain loops.
#include <cstring>
#include <vector>

#include "devices/cpu/kernels/kernels.h"
#include "devices/tables/run.h"

namespace lockstep::cpu {
namespace {

struct LoopPhases {
  static constexpr uint32_t kFewLanes = 1;

  template <typename Body>
  void each(uint64_t count, const Body& body) {
    for (uint64_t i = 0; i < count; ++i) body(i);
  }

  template <typename Body>
  void rows(uint64_t count, uint64_t /*width*/, const Body& body) {
    for (uint64_t i = 0; i < count; ++i) body(i, 0, 1);
  }

  template <typename Body>
  void some(const uint32_t* count, uint32_t /*lanes*/, const Body& body) {
    for (uint32_t i = 0, end = *count; i < end; ++i) body(i, 0);
  }

  template <typename Body>
  void transfers(const uint32_t* count, const Body& body) {
    rows(*count, 0, body);
  }
};

// Once everything is inlined, a row's first values share most of their hashing.
template <typename Op>
[[gnu::flatten]] void run_inlined(const Op& op, const tables::Call& call) {
  LoopPhases loops;
  tables::run(loops, op, call);
}

}  // namespace

Routine prepare(const TableKernel& kernel, const KernelSpec& spec, Processor) {
  std::vector<std::byte> workspace(tables::workspace_bytes(spec));
  if (const auto* list = std::get_if<tables::ListKeys>(&kernel.work->op)) {
    std::memcpy(workspace.data(), list->bags.data(), workspace.size());
  }
  return [&spec, workspace = std::move(workspace)](Operands operands) mutable {
    const tables::Call call{spec, operands, workspace.data()};
    std::visit([&](const auto& op) { run_inlined(op, call); }, call.work().op);
  };
}

}  // namespace lockstep::cpu
