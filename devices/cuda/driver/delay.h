#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace lockstep::cuda {

cudaError_t launch_delay(int64_t nanoseconds, int multiprocessors, cudaStream_t stream);

// Loads that kernel, which fails if the module was not compiled for the current GPU.
cudaError_t load_delay();

}  // namespace lockstep::cuda
