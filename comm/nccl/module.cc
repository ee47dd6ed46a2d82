// What liblockstep_cuda.so exports.
#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include "comm/cuda_module.h"
#include "comm/nccl/communicator.h"
#include "comm/nccl/rendezvous.h"
#include "core/version.h"
#include "devices/cuda/device.h"
#include "devices/cuda/status.h"

namespace lockstep::cuda {
namespace {

GpuCount count_visible_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  ignore(status);
  if (status == cudaSuccess && count > 0) return {count};
  return {0, fmt::format("CUDA finds no GPU: {}",
                         cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status))};
}

std::unique_ptr<Device> open_gpu(int ordinal) { return std::make_unique<CudaDevice>(ordinal); }

std::unique_ptr<Communicator> connect_gpu(Device& device, const CommunicatorOptions& options,
                                          IdExchange& exchange) {
  return connect_nccl(static_cast<CudaDevice&>(device), options, exchange);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a C symbol
extern "C" const CudaModule lockstep_cuda_module{version, check_nccl_library, count_visible_gpus,
                                                 open_gpu, connect_gpu};

}  // namespace lockstep::cuda
