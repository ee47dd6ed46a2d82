#include "comm/cuda_module.h"

#include <dlfcn.h>

#include <filesystem>

#include "core/error.h"
#include "core/version.h"

namespace lockstep {
namespace {

std::filesystem::path find_module() {
  constexpr std::string_view kName = "liblockstep_cuda.so";
  std::error_code error;
  const auto folder = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  for (const auto& candidate : {folder, folder.parent_path() / "lib", folder.parent_path()}) {
    if (candidate.is_absolute() && std::filesystem::exists(candidate / kName, error)) {
      return candidate / kName;
    }
  }
  throw InputError("there is no {} in {}; it is built when the CUDA toolkit and NCCL are installed",
                   kName, folder.string());
}

}  // namespace

const CudaModule& load_cuda_module() {
  const std::string path = find_module();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw InputError("the CUDA module cannot be loaded: {}", dlerror());
  const auto* module = static_cast<const CudaModule*>(dlsym(library, kCudaModuleSymbol));
  if (module == nullptr || module->version() != version()) {
    throw InputError("{} is not from Lockstep {}; build or install them together", path, version());
  }
  module->check_libraries();
  return *module;
}

}  // namespace lockstep
