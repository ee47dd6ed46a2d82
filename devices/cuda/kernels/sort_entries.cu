#include <thrust/iterator/counting_iterator.h>

#include <algorithm>
#include <cub/block/block_radix_sort.cuh>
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

// CUB's sort is a chain of ten launches, which takes longer than a small step. So few entries are
// sorted in chunks, and each then finds its place by searching the other chunks.
constexpr int kMostForChunks = 1 << 16;
constexpr int kChunkThreads = 256;
constexpr int kChunkItems = 8;
constexpr int kChunk = kChunkThreads * kChunkItems;

__global__ void __launch_bounds__(kChunkThreads)
    sort_chunks(const uint64_t* entries, uint64_t* chunks, int count, int row_bits) {
  using Sort = cub::BlockRadixSort<uint64_t, kChunkThreads, kChunkItems, cub::NullType, 5>;
  __shared__ Sort::TempStorage storage;
  uint64_t items[kChunkItems];
  const int first = blockIdx.x * kChunk;
  for (int i = 0; i < kChunkItems; ++i) {
    const int at = first + threadIdx.x * kChunkItems + i;
    items[i] = at < count ? entries[at] : ~uint64_t{0};
  }
  Sort(storage).SortBlockedToStriped(items, 32, 32 + row_bits);
  for (int i = 0; i < kChunkItems; ++i) chunks[first + i * kChunkThreads + threadIdx.x] = items[i];
}

// Eight lanes share an entry's searches. Ties go to the earlier chunk, so the sort is stable.
constexpr int kSearchLanes = 8;

__global__ void merge_chunks(const uint64_t* __restrict__ chunks, uint64_t* sorted, int count) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const int at = min(thread / kSearchLanes, count - 1);
  const uint64_t entry = chunks[at];
  int place = 0;
  for (int chunk = thread % kSearchLanes; chunk * kChunk < count; chunk += kSearchLanes) {
    const uint64_t bound = (entry >> 32) + (chunk < at / kChunk ? 1 : 0);
    const uint64_t* other = chunks + chunk * kChunk;
    int below = 0;
    for (int step = kChunk / 2; step > 0; step /= 2) {
      below += other[below + step - 1] >> 32 < bound ? step : 0;
    }
    below += other[below] >> 32 < bound ? 1 : 0;
    place += chunk == at / kChunk ? at % kChunk : below;
  }
  for (int distance = kSearchLanes / 2; distance > 0; distance /= 2) {
    place += __shfl_xor_sync(~0U, place, distance);
  }
  if (thread % kSearchLanes == 0) sorted[place] = entry;
}

cudaError_t sort(void* workspace, size_t& bytes, const uint64_t* entries, uint64_t* sorted,
                 int count, int row_bits, cudaStream_t stream) {
  if (count > kMostForChunks) {
    return cub::DeviceRadixSort::SortKeys(workspace, bytes, entries, sorted, count, 32,
                                          32 + row_bits, stream);
  }
  const int chunk_count = (count + kChunk - 1) / kChunk;
  bytes = sizeof(uint64_t) * kChunk * chunk_count;
  if (!workspace) return cudaSuccess;
  auto* chunks = static_cast<uint64_t*>(workspace);
  sort_chunks<<<chunk_count, kChunkThreads, 0, stream>>>(entries, chunks, count, row_bits);
  const int blocks = (count * kSearchLanes + kChunkThreads - 1) / kChunkThreads;
  merge_chunks<<<blocks, kChunkThreads, 0, stream>>>(chunks, sorted, count);
  return cudaGetLastError();
}

}  // namespace

cudaError_t sort_entries(void* workspace, size_t& workspace_bytes, const uint64_t* entries,
                         uint64_t* sorted, uint32_t* runs, int count, int row_bits,
                         cudaStream_t stream) {
  size_t sort_bytes = workspace_bytes;
  size_t select_bytes = workspace_bytes;
  cudaError_t status = sort(workspace, sort_bytes, entries, sorted, count, row_bits, stream);
  if (status != cudaSuccess) return status;
  status = cub::DeviceSelect::If(workspace, select_bytes, thrust::counting_iterator<uint32_t>(0),
                                 workspace ? runs + 1 : runs, runs, count + 1,
                                 IsBound{sorted, static_cast<uint32_t>(count)}, stream);
  workspace_bytes = std::max(sort_bytes, select_bytes);
  return status;
}

}  // namespace lockstep::cuda
