#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <string>

#include "core/kernel_spec.h"
#include "devices/cuda/driver/context.h"
#include "devices/cuda/driver/stream.h"
#include "devices/cuda/kernels/product_source.h"
#include "devices/cuda/kernels/source.h"

struct cublasLtContext;

namespace lockstep::cuda {

// What kernels need of their GPU, which is the calling thread's current one.
struct Gpu {
  Device& device;
  Context& context;
  // The compute capability, such as 90.
  int architecture;
};

// Each kernel owns its workspace, so different kernels can run at once, but not one kernel twice.
std::unique_ptr<Kernel> load_generated(const Gpu& gpu, KernelSource source, bool yields = false);
std::unique_ptr<Kernel> prepare_matmul(const Gpu& gpu, cublasLtContext* blas,
                                       const KernelSpec& spec);
std::unique_ptr<Kernel> prepare_product(const Gpu& gpu, const KernelSpec& spec,
                                        const ProductTiling& tiling);
std::unique_ptr<Kernel> prepare_sort(const Gpu& gpu, const KernelSpec& spec);
std::unique_ptr<Kernel> prepare_table_kernel(const Gpu& gpu, const KernelSpec& spec);

cublasLtContext* start_blas();
void stop_blas(cublasLtContext* blas) noexcept;

// A source, compiled and loaded.
class Library {
 public:
  Library(const Gpu& gpu, const std::string& source);

  cudaKernel_t function(const std::string& name) const;

 private:
  std::string cubin_;
  std::unique_ptr<CUlib_st, std::function<void(cudaLibrary_t)>> handle_;
};

}  // namespace lockstep::cuda
