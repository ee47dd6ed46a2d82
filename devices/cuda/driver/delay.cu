#include "devices/cuda/driver/delay.h"

namespace lockstep::cuda {
namespace {

__device__ int64_t nanoseconds_now() {
  int64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// One thread watches the clock. The others only hold their places.
__global__ void delay(int64_t nanoseconds) {
  const int64_t start = nanoseconds_now();
  while (threadIdx.x == 0 && nanoseconds_now() - start < nanoseconds) {
  }
  __syncthreads();
}

}  // namespace

cudaError_t launch_delay(int64_t nanoseconds, int multiprocessors, cudaStream_t stream) {
  // As many threads as a block of NCCL has, and the most shared memory that needs no permission.
  constexpr int kThreads = 640;
  constexpr int kSharedBytes = 48 << 10;
  if (multiprocessors == 0) {
    delay<<<1, 1, 0, stream>>>(nanoseconds);
  } else {
    delay<<<multiprocessors, kThreads, kSharedBytes, stream>>>(nanoseconds);
  }
  return cudaGetLastError();
}

cudaError_t load_delay() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, delay);
}

}  // namespace lockstep::cuda
