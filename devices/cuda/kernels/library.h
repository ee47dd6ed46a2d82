#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <string>

#include "devices/cuda/device.h"

namespace lockstep::cuda {

// A source, compiled and loaded.
class Library {
 public:
  Library(CudaDevice& device, const std::string& source, int architecture);

  cudaKernel_t function(const std::string& name) const;

 private:
  std::string cubin_;
  std::unique_ptr<CUlib_st, std::function<void(cudaLibrary_t)>> handle_;
};

}  // namespace lockstep::cuda
