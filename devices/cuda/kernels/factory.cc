#include "devices/cuda/kernels/factory.h"

#include <type_traits>

#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/status.h"

namespace lockstep::cuda {

KernelFactory::KernelFactory(CudaDevice& device) : device_(device) {
  int major = 0;
  int minor = 0;
  const int ordinal = device.context().ordinal();
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal),
        "query the GPU");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal),
        "query the GPU");
  architecture_ = major * 10 + minor;
}

KernelFactory::~KernelFactory() {
  if (blas_) device_.context().release_when_idle([blas = blas_] { stop_blas(blas); });
}

cublasLtContext* KernelFactory::blas() {
  std::call_once(blas_started_, [this] { blas_ = start_blas(); });
  return blas_;
}

std::unique_ptr<Kernel> KernelFactory::compile(const KernelSpec& spec) {
  return std::visit(
      [&]<typename Body>(const Body& body) {
        if constexpr (std::is_same_v<Body, MatmulKernel>) {
          return prepare_matmul(device_, blas(), spec);
        } else if constexpr (std::is_same_v<Body, SortEntriesKernel>) {
          return prepare_sort(device_, spec);
        } else {
          return load_generated(device_, write_source(body, spec), architecture_);
        }
      },
      spec.body);
}

}  // namespace lockstep::cuda
