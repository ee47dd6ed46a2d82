// Runs the table kernels' phases as plain loops.
#include <cstring>
#include <vector>

#include "devices/cpu/kernels/kernels.h"
#include "devices/tables/run.h"

namespace lockstep::cpu {
namespace {

struct Loops {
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
  void transfers(const uint32_t* count, const Body& body) {
    rows(*count, 0, body);
  }
};

class TableRoutine final : public Routine {
 public:
  TableRoutine(const TableWork& work, const KernelSpec& spec)
      : work_(work), spec_(spec), workspace_(tables::workspace_bytes(work, spec)) {
    if (!work.bags.empty()) std::memcpy(workspace_.data(), work.bags.data(), workspace_.size());
  }

  // Inlined, a row's first values share most of their hashing.
  [[gnu::flatten]] void run(Operands operands) override {
    Loops loops;
    tables::run(loops, {work_, spec_, operands, workspace_.data()});
  }

 private:
  const TableWork& work_;
  const KernelSpec& spec_;
  std::vector<std::byte> workspace_;
};

}  // namespace

std::unique_ptr<Routine> prepare(const TableKernel& kernel, const KernelSpec& spec) {
  return std::make_unique<TableRoutine>(*kernel.work, spec);
}

}  // namespace lockstep::cpu
