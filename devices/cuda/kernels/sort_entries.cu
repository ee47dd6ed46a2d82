#include <algorithm>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>

#include "devices/cuda/kernels/sort_entries.h"

namespace lockstep::cuda {
namespace {

// A bound is a position whose table row differs from the one before. Positions before the first
// entry and after the last count as empty ones.
__device__ bool is_bound(const uint64_t* sorted, uint32_t count, uint32_t position) {
  const auto row_at = [&](uint32_t at) { return at < count ? uint32_t(sorted[at] >> 32) : ~0U; };
  return row_at(position) != row_at(position - 1);
}

// Each block takes a span of positions. It counts their bounds in one launch and, knowing all the
// counts, lists them in the next.
constexpr int kBoundThreads = 256;
constexpr int kMostSpans = 1024;

__global__ void __launch_bounds__(kBoundThreads)
    count_bounds(const uint64_t* __restrict__ sorted, uint32_t count, uint32_t span,
                 uint32_t* counts) {
  using Reduce = cub::BlockReduce<uint32_t, kBoundThreads>;
  __shared__ Reduce::TempStorage storage;
  uint32_t found = 0;
  for (uint32_t i = threadIdx.x; i < span; i += kBoundThreads) {
    found += is_bound(sorted, count, blockIdx.x * span + i) ? 1 : 0;
  }
  found = Reduce(storage).Sum(found);
  if (threadIdx.x == 0) counts[blockIdx.x] = found;
}

__global__ void __launch_bounds__(kBoundThreads)
    list_bounds(const uint64_t* __restrict__ sorted, uint32_t count, uint32_t span,
                const uint32_t* __restrict__ counts, uint32_t* runs) {
  using Scan = cub::BlockScan<uint32_t, kBoundThreads>;
  __shared__ Scan::TempStorage storage;
  uint32_t value = 0;
  for (uint32_t i = threadIdx.x; i < blockIdx.x; i += kBoundThreads) value += counts[i];
  uint32_t listed = 0;
  Scan(storage).ExclusiveSum(value, value, listed);
  for (uint32_t i = threadIdx.x; i < span; i += kBoundThreads) {
    const uint32_t position = blockIdx.x * span + i;
    const bool bound = is_bound(sorted, count, position);
    uint32_t place = 0;
    uint32_t found = 0;
    __syncthreads();
    Scan(storage).ExclusiveSum(bound ? 1U : 0U, place, found);
    if (bound) runs[1 + listed + place] = position;
    listed += found;
  }
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) runs[0] = listed;
}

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
  const cudaError_t status =
      sort(workspace, workspace_bytes, entries, sorted, count, row_bits, stream);
  workspace_bytes = std::max(workspace_bytes, kMostSpans * sizeof(uint32_t));
  if (status != cudaSuccess || !workspace) return status;
  const uint32_t span = (count / (kMostSpans * kBoundThreads) + 1) * kBoundThreads;
  const uint32_t spans = count / span + 1;
  auto* counts = static_cast<uint32_t*>(workspace);
  count_bounds<<<spans, kBoundThreads, 0, stream>>>(sorted, count, span, counts);
  list_bounds<<<spans, kBoundThreads, 0, stream>>>(sorted, count, span, counts, runs);
  return cudaGetLastError();
}

}  // namespace lockstep::cuda
