#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace lockstep::cuda {

int64_t sort_workspace_bytes(int count);
// Does what SortEntriesKernel says, and leaves `runs` as runs.h describes.
cudaError_t sort_entries(void* workspace, const uint64_t* entries, uint64_t* sorted, uint32_t* runs,
                         int count, cudaStream_t stream);

}  // namespace lockstep::cuda
