#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace lockstep::cuda {

// Does what SortEntriesKernel says. With a null workspace, it only sets `workspace_bytes`.
cudaError_t sort_entries(void* workspace, size_t& workspace_bytes, const uint64_t* entries,
                         uint64_t* sorted, uint32_t* runs, int count, int row_bits,
                         cudaStream_t stream);

}  // namespace lockstep::cuda
