#pragma once

#include <memory>
#include <mutex>

#include "core/kernel_spec.h"
#include "devices/cuda/device.h"

struct cublasLtContext;

namespace lockstep::cuda {

class KernelFactory {
 public:
  explicit KernelFactory(CudaDevice& device);
  ~KernelFactory();
  KernelFactory(const KernelFactory&) = delete;
  KernelFactory& operator=(const KernelFactory&) = delete;

  // Several threads may call this at once. The GPU is the calling thread's current one.
  std::unique_ptr<Kernel> compile(const KernelSpec& spec);

 private:
  cublasLtContext* blas();
  std::unique_ptr<Kernel> compile_product(const MatmulKernel& shape, const KernelSpec& spec);

  CudaDevice& device_;
  int architecture_ = 0;
  // Started on first use, since that is slow.
  std::once_flag blas_started_;
  cublasLtContext* blas_ = nullptr;
};

}  // namespace lockstep::cuda
