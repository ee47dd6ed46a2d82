#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/kernels/sort_entries.h"
#include "devices/cuda/status.h"

namespace lockstep::cuda {
namespace {

class Sort final : public Kernel {
 public:
  Sort(CudaDevice& device, const KernelSpec& spec)
      : count_(static_cast<int>(spec.operands[0].elements)),
        row_bits_(std::get<SortEntriesKernel>(spec.body).row_bits) {
    check(sort_entries(nullptr, workspace_bytes_, nullptr, nullptr, nullptr, count_, row_bits_,
                       cudaStreamPerThread),
          "size a sort");
    workspace_ = device.allocate(static_cast<int64_t>(workspace_bytes_));
  }

  std::unique_ptr<Launchable> bind(std::span<std::byte* const> operands) override {
    const auto* entries = reinterpret_cast<const uint64_t*>(operands[0]);
    auto* sorted = reinterpret_cast<uint64_t*>(operands[1]);
    auto* runs = reinterpret_cast<uint32_t*>(operands[2]);
    return std::make_unique<BoundKernel>([this, entries, sorted, runs](cudaStream_t stream) {
      size_t bytes = workspace_bytes_;
      check(sort_entries(workspace_.get(), bytes, entries, sorted, runs, count_, row_bits_, stream),
            "sort ids");
    });
  }

 private:
  int count_;
  int row_bits_;
  size_t workspace_bytes_ = 0;
  Buffer workspace_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_sort(CudaDevice& device, const KernelSpec& spec) {
  return std::make_unique<Sort>(device, spec);
}

}  // namespace lockstep::cuda
