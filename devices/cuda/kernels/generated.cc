#include <vector>

#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/kernels/nvrtc_compiler.h"
#include "devices/cuda/status.h"

namespace lockstep::cuda {
namespace {

class GeneratedKernel final : public Kernel {
 public:
  GeneratedKernel(CudaDevice& device, KernelSource source, int architecture)
      : source_(std::move(source)),
        cubin_(cached_cubin(source_.text, architecture)),
        library_(nullptr, [&context = device.context()](cudaLibrary_t library) {
          context.release_when_idle([library] { ignore(cudaLibraryUnload(library)); });
        }) {
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, cubin_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "load a generated kernel");
    library_.reset(library);
    for (const EntryPoint& entry : source_.entry_points) {
      cudaKernel_t function = nullptr;
      check(cudaLibraryGetKernel(&function, library, entry.name.c_str()),
            "find a generated kernel");
      // Loads the code now: at a launch, that could wait for a running collective.
      cudaFuncAttributes attributes;
      check(cudaFuncGetAttributes(&attributes, function), "load a generated kernel");
      functions_.push_back(function);
    }
    if (source_.workspace_bytes > 0) workspace_ = device.allocate(source_.workspace_bytes);
  }

  std::unique_ptr<Launchable> bind(std::span<std::byte* const> operands) override {
    std::vector<std::byte*> values(operands.begin(), operands.end());
    values.push_back(workspace_.get());
    return std::make_unique<BoundKernel>([this, values](cudaStream_t stream) mutable {
      std::vector<void*> arguments;
      arguments.reserve(values.size());
      for (std::byte*& value : values) arguments.push_back(static_cast<void*>(&value));
      for (size_t i = 0; i < functions_.size(); ++i) {
        check(cudaLaunchKernel(functions_[i], dim3(source_.entry_points[i].blocks),
                               dim3(kBlockThreads), arguments.data(), 0, stream),
              "launch a generated kernel");
      }
    });
  }

 private:
  KernelSource source_;
  std::string cubin_;
  std::unique_ptr<CUlib_st, std::function<void(cudaLibrary_t)>> library_;
  std::vector<cudaKernel_t> functions_;
  Buffer workspace_;
};

}  // namespace

std::unique_ptr<Kernel> load_generated(CudaDevice& device, KernelSource source, int architecture) {
  return std::make_unique<GeneratedKernel>(device, std::move(source), architecture);
}

}  // namespace lockstep::cuda
