// What the .cu files give the host.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

namespace lockstep {
struct KernelSpec;
}

namespace lockstep::cuda {

// For a launch that yields. CUDA's lowest priority is 0, and Lockstep's streams are above it.
inline cudaLaunchAttribute last_priority() {
  cudaLaunchAttribute last{.id = cudaLaunchAttributePriority};
  last.val.priority = 0;
  return last;
}

int64_t sort_workspace_bytes(int count);
// Does what SortEntriesKernel says, and leaves `runs` as runs.h describes.
cudaError_t sort_entries(void* workspace, const uint64_t* entries, uint64_t* sorted, uint32_t* runs,
                         int count, cudaStream_t stream);

int64_t table_workspace_bytes(const KernelSpec& spec);
// With no stream it only loads the kernels. Loading one at its launch could wait for a running
// collective.
cudaError_t run_table_phases(const KernelSpec& spec, std::span<std::byte* const> operands,
                             std::byte* workspace, cudaStream_t stream);

}  // namespace lockstep::cuda
