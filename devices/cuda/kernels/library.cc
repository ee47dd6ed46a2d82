#include "devices/cuda/driver/status.h"
#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/kernels/nvrtc_compiler.h"
#include "devices/cuda/kernels/precompiled.h"

namespace lockstep::cuda {
namespace {

class GeneratedKernel final : public Kernel {
 public:
  GeneratedKernel(const Gpu& gpu, KernelSource source, bool yields)
      : source_(std::move(source)), library_(gpu, source_.text), yields_(yields) {
    for (const EntryPoint& entry : source_.entry_points) {
      functions_.push_back(library_.function(entry.name));
      if (entry.shared_bytes == 0) continue;
      check(cudaKernelSetAttributeForDevice(
                functions_.back(), cudaFuncAttributeMaxDynamicSharedMemorySize,
                static_cast<int>(entry.shared_bytes), gpu.context.ordinal()),
            "give a kernel its shared memory");
    }
  }

  Launch bind(std::span<std::byte* const> operands) override {
    return [this, values = std::vector(operands.begin(), operands.end())](Stream& stream) mutable {
      std::vector<void*> arguments;
      arguments.reserve(values.size());
      for (std::byte*& value : values) arguments.push_back(static_cast<void*>(&value));
      for (size_t i = 0; i < functions_.size(); ++i) {
        const EntryPoint& entry = source_.entry_points[i];
        const cudaLaunchConfig_t config{dim3(entry.blocks),
                                        dim3(entry.threads),
                                        static_cast<size_t>(entry.shared_bytes),
                                        as_cuda(stream).handle(),
                                        &last_,
                                        yields_ ? 1U : 0U};
        check(cudaLaunchKernelExC(&config, functions_[i], arguments.data()),
              "launch a generated kernel");
      }
    };
  }

 private:
  KernelSource source_;
  Library library_;
  std::vector<cudaKernel_t> functions_;
  bool yields_;
  cudaLaunchAttribute last_ = last_priority();
};

}  // namespace

std::unique_ptr<Kernel> load_generated(const Gpu& gpu, KernelSource source, bool yields) {
  return std::make_unique<GeneratedKernel>(gpu, std::move(source), yields);
}

Library::Library(const Gpu& gpu, const std::string& source)
    : cubin_(cached_cubin(source, gpu.architecture)),
      handle_(nullptr, [&context = gpu.context](cudaLibrary_t library) {
        context.release_when_idle([library] { ignore(cudaLibraryUnload(library)); });
      }) {
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, cubin_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load a generated kernel");
  handle_.reset(library);
}

cudaKernel_t Library::function(const std::string& name) const {
  cudaKernel_t function = nullptr;
  check(cudaLibraryGetKernel(&function, handle_.get(), name.c_str()), "find a generated kernel");
  // Loads the code now: at a launch, that could wait for a running collective.
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, function), "load a generated kernel");
  return function;
}

}  // namespace lockstep::cuda
