#include <thrust/iterator/counting_iterator.h>

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>

#include "devices/cuda/kernels/sort_entries.h"

namespace lockstep::cuda {
namespace {

// Positions before the first entry and after the last count as empty ones.
struct IsBound {
  __device__ uint32_t row_at(uint32_t position) const {
    return position < count ? sorted[position] >> 32 : ~0U;
  }
  __device__ bool operator()(uint32_t position) const {
    return row_at(position) != row_at(position - 1);
  }

  const uint64_t* sorted;
  uint32_t count;
};

}  // namespace

cudaError_t sort_entries(void* workspace, size_t& workspace_bytes, const uint64_t* entries,
                         uint64_t* sorted, uint32_t* runs, int count, int row_bits,
                         cudaStream_t stream) {
  size_t sort_bytes = workspace_bytes;
  size_t select_bytes = workspace_bytes;
  cudaError_t status = cub::DeviceRadixSort::SortKeys(workspace, sort_bytes, entries, sorted, count,
                                                      32, 32 + row_bits, stream);
  if (status != cudaSuccess) return status;
  status = cub::DeviceSelect::If(workspace, select_bytes, thrust::counting_iterator<uint32_t>(0),
                                 workspace ? runs + 1 : runs, runs, count + 1,
                                 IsBound{sorted, static_cast<uint32_t>(count)}, stream);
  workspace_bytes = std::max(sort_bytes, select_bytes);
  return status;
}

}  // namespace lockstep::cuda
