// Launches Lockstep's own matmuls.
#include <array>

#include "base/error.h"
#include "devices/cuda/driver/driver.h"
#include "devices/cuda/driver/status.h"
#include "devices/cuda/kernels/kernels.h"

namespace lockstep::cuda {
namespace {

constexpr int64_t kAddingThreads = 128;
constexpr int64_t kLargestEarlyProduct = 1 << 29;

// Tells the copy engine how to bring `extent` rows or columns of a [size, k] or [k, size] operand.
CUtensorMap describe(std::byte* data, DType dtype, int64_t size, int64_t k, bool along_k,
                     int64_t extent) {
  const int64_t depth = 128 / size_of(dtype);
  const std::array dims{static_cast<cuuint64_t>(along_k ? k : size),
                        static_cast<cuuint64_t>(along_k ? size : k)};
  const cuuint64_t stride = dims[0] * size_of(dtype);
  const std::array box{static_cast<cuuint32_t>(depth),
                       static_cast<cuuint32_t>(along_k ? extent : depth)};
  const std::array<cuuint32_t, 2> steps{1, 1};
  CUtensorMap map;
  // As TFLOAT32, values are rounded on their way; the tensor cores would cut them short.
  const CUresult status = LOCKSTEP_DRIVER(cuTensorMapEncodeTiled)(
      &map,
      dtype == DType::kF32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 2,
      data, dims.data(), &stride, box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  expect(status == CUDA_SUCCESS, "the copy engine refuses an operand");
  return map;
}

// If `early`, the kernel may start before the one ahead of it ends; it waits for that itself.
void launch_kernel(bool early, cudaKernel_t function, int64_t blocks, int64_t threads,
                   int64_t shared_bytes, void** arguments, cudaStream_t stream) {
  cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = early ? 1 : 0;
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), static_cast<size_t>(shared_bytes),
                                  stream,       &overlap,      1};
  check(cudaLaunchKernelExC(&config, function, arguments), "launch a matmul");
}

class OwnMatmul final : public Kernel {
 public:
  OwnMatmul(const Gpu& gpu, const KernelSpec& spec, const ProductTiling& tiling)
      : shape_(std::get<MatmulKernel>(spec.body)),
        dtype_(spec.operands[MatmulKernel::kA].dtype),
        source_(write_product(spec, tiling)),
        library_(gpu, source_.text),
        multiply_(library_.function("product")) {
    check(cudaKernelSetAttributeForDevice(multiply_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          static_cast<int>(source_.shared_bytes),
                                          gpu.context.ordinal()),
          "give a matmul its shared memory");
    if (tiling.splits == 1) return;
    add_parts_ = library_.function("add_parts");
    parts_ = gpu.device.allocate(tiling.splits * shape_.m * shape_.n * size_of(DType::kF32));
  }

  Launch bind(std::span<std::byte* const> operands) override {
    Arguments bound{.result = operands[MatmulKernel::kResult]};
    std::copy(operands.begin(), operands.end(), bound.operands.begin());
    if (parts_) bound.operands[MatmulKernel::kResult] = parts_.get();
    const ProductTiling& tiling = source_.tiling;
    bound.a = describe(operands[MatmulKernel::kA], dtype_, shape_.m, shape_.k, !shape_.transpose_a,
                       tiling.rows());
    bound.b = describe(operands[MatmulKernel::kB], dtype_, shape_.n, shape_.k, shape_.transpose_b,
                       tiling.columns);
    return [this, bound](Stream& stream) mutable { launch(bound, as_cuda(stream).handle()); };
  }

 private:
  struct Arguments {
    CUtensorMap a;
    CUtensorMap b;
    std::array<std::byte*, 6> operands;
    std::byte* result;
  };

  void launch(Arguments& bound, cudaStream_t stream) const {
    std::array<void*, 6> arguments{};
    for (size_t i = 0; i < arguments.size(); ++i)
      arguments[i] = static_cast<void*>(&bound.operands[i]);
    arguments[MatmulKernel::kA] = &bound.a;
    arguments[MatmulKernel::kB] = &bound.b;
    // A large one would hold whole multiprocessors while it waits.
    const bool early = shape_.m * shape_.n * shape_.k <= kLargestEarlyProduct;
    launch_kernel(early, multiply_, source_.blocks, source_.threads, source_.shared_bytes,
                  arguments.data(), stream);
    if (!parts_) return;
    std::array adding{arguments[MatmulKernel::kResult], static_cast<void*>(&bound.result)};
    launch_kernel(early, add_parts_, ceil_div(shape_.m * shape_.n / 4, kAddingThreads),
                  kAddingThreads, 0, adding.data(), stream);
  }

  MatmulKernel shape_;
  DType dtype_;
  ProductSource source_;
  Library library_;
  cudaKernel_t multiply_;
  cudaKernel_t add_parts_ = nullptr;
  Buffer parts_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_product(const Gpu& gpu, const KernelSpec& spec,
                                        const ProductTiling& tiling) {
  return std::make_unique<OwnMatmul>(gpu, spec, tiling);
}

}  // namespace lockstep::cuda
