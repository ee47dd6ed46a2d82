#include "devices/cuda/device.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "core/visit.h"
#include "devices/cuda/driver/delay.h"
#include "devices/cuda/driver/region.h"
#include "devices/cuda/driver/status.h"
#include "devices/cuda/driver/stream.h"
#include "devices/cuda/kernels/kernels.h"

namespace lockstep::cuda {
namespace {

// Lets this thread allocate while it is capturing.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() { ignore(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  ~RelaxedCaptureMode() { ignore(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// CUDA gives a null pointer for no bytes.
size_t at_least_one(int64_t bytes) {
  expect(bytes >= 0, "a size is not negative");
  return std::max<int64_t>(bytes, 1);
}

}  // namespace

CudaDevice::CudaDevice(int ordinal) : context_(ordinal) {
  context_.activate();
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describe the GPU");
  name_ = properties.name;
  bus_id_ = fmt::format("{:04x}:{:02x}:{:02x}.0", properties.pciDomainID, properties.pciBusID,
                        properties.pciDeviceID);

  // For the sort's warp reductions, BF16 and TF32.
  if (properties.major < 8) {
    throw InputError("the {} has compute capability {}.{}, and 8.0 is needed; use --device cpu",
                     name_, properties.major, properties.minor);
  }
  const cudaError_t status = load_delay();
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    ignore(status);
    throw InputError(
        "this build has no code for the {}; configure it with -Dgpu_architectures={}{}", name_,
        properties.major, properties.minor);
  }
  check(status, "load kernels");
  architecture_ = properties.major * 10 + properties.minor;
}

CudaDevice::~CudaDevice() {
  if (blas_) context_.release_when_idle([blas = blas_] { stop_blas(blas); });
}

Buffer CudaDevice::allocate(int64_t bytes) {
  context_.activate();
  context_.collect();
  const RelaxedCaptureMode relaxed;
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, at_least_one(bytes));
  if (status == cudaErrorMemoryAllocation) {
    ignore(status);
    size_t free = 0;
    size_t total = 0;
    ignore(cudaMemGetInfo(&free, &total));
    throw RecurringError("out of memory on cuda:{}: {} bytes are needed and {} of {} are free",
                         context_.ordinal(), bytes, free, total);
  }
  check(status, "allocate memory");
  return own(memory, cudaFree);
}

Buffer CudaDevice::allocate_pinned(int64_t bytes) {
  context_.activate();
  const RelaxedCaptureMode relaxed;
  void* memory = nullptr;
  const cudaError_t status = cudaHostAlloc(&memory, at_least_one(bytes), cudaHostAllocDefault);
  if (status == cudaErrorMemoryAllocation) {
    ignore(status);
    throw RecurringError("out of host memory: {} bytes cannot be pinned", bytes);
  }
  check(status, "pin host memory");
  return own(memory, cudaFreeHost);
}

Buffer CudaDevice::pin(Buffer memory, int64_t bytes) {
  context_.activate();
  const RelaxedCaptureMode relaxed;
  std::byte* data = memory.get();
  if (const cudaError_t status = cudaHostRegister(data, bytes, cudaHostRegisterDefault);
      status != cudaSuccess) {
    // Copies still reach it, more slowly.
    ignore(status);
    return memory;
  }
  return {data, [this, owner = std::make_shared<Buffer>(std::move(memory))](std::byte* pinned) {
            context_.release_when_idle([owned = std::make_shared<Buffer>(std::move(*owner)),
                                        pinned] { ignore(cudaHostUnregister(pinned)); });
          }};
}

std::unique_ptr<Region> CudaDevice::reserve(int64_t most_bytes, bool on_host) {
  context_.activate();
  return on_host ? reserve_on_host(context_, most_bytes) : reserve_on_device(context_, most_bytes);
}

int64_t CudaDevice::free_bytes() {
  context_.activate();
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the memory");
  return static_cast<int64_t>(free);
}

Buffer CudaDevice::own(void* memory, cudaError_t (*free)(void*)) {
  return {static_cast<std::byte*>(memory), [this, free](std::byte* owned) {
            context_.release_when_idle([free, owned] { ignore(free(owned)); });
          }};
}

std::unique_ptr<Stream> CudaDevice::create_stream(std::string_view /*name*/,
                                                  StreamPriority priority) {
  return std::make_unique<CudaStream>(context_, priority);
}

std::unique_ptr<Event> CudaDevice::create_event() { return cuda::create_event(context_); }

std::unique_ptr<Kernel> CudaDevice::compile(const KernelSpec& spec) {
  context_.activate();
  const Gpu gpu{*this, context_, architecture_};
  return match(
      spec.body,
      [&](const OneOf<LoopsKernel, RowEntriesKernel, UpdateRowsKernel, IndexKernel, SegmentKernel,
                      RankKernel> auto& body) {
        return load_generated(gpu, write_source(body, spec), spec.yields);
      },
      [&](const OneOf<AttentionKernel, CandidateKernel> auto& body) {
        return load_generated(gpu, write_source(body, spec, architecture_));
      },
      [&](const SortEntriesKernel&) { return prepare_sort(gpu, spec); },
      [&](const TableKernel&) { return prepare_table_kernel(gpu, spec); },
      [&](const MatmulKernel&) {
        if (architecture_ == kProductArchitecture) {
          if (const auto tiling = choose_tiling(spec)) return prepare_product(gpu, spec, *tiling);
        }
        std::call_once(blas_started_, [this] { blas_ = start_blas(); });
        return prepare_matmul(gpu, blas_, spec);
      });
}

Launch CudaDevice::capture(Stream& origin, std::function<void()> enqueue) {
  return capture_graph(context_, as_cuda(origin), std::move(enqueue));
}

}  // namespace lockstep::cuda
