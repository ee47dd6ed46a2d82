#include "devices/cuda/kernels/nvrtc_compiler.h"

#include <nvrtc.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>

#include "core/error.h"
#include "devices/cuda/kernels/embedded.h"
#include "devices/cuda/kernels/product_source.h"

namespace lockstep::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 32;

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) throw RunError("NVRTC failed: {}", nvrtcGetErrorString(result));
}

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

fs::path cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache && *cache) return fs::path(cache) / "lockstep/kernels";
  const char* home = std::getenv("HOME");
  return home && *home ? fs::path(home) / ".cache/lockstep/kernels" : fs::path();
}

// A cache file holds the cubin's digest, and then the cubin.
std::string read_cached(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  const std::string content{std::istreambuf_iterator<char>(file), {}};
  if (content.size() <= kDigestLength) return {};
  const std::string cubin = content.substr(kDigestLength);
  return content.starts_with(digest(cubin)) ? cubin : std::string();
}

void write_cached(const fs::path& path, const std::string& cubin) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const fs::path draft = fmt::format("{}.{}", path.string(), gettid());
  std::ofstream(draft, std::ios::binary) << digest(cubin) << cubin;
  fs::rename(draft, path, ignored);
}

}  // namespace

std::string compile_cubin(const std::string& source, int architecture) {
  nvrtcProgram program = nullptr;
  check(
      nvrtcCreateProgram(&program, (kPrelude + source).c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const std::string target = fmt::format("--gpu-architecture=sm_{}{}", architecture,
                                         architecture == kProductArchitecture ? "a" : "");
  const std::array options{target.c_str(), "--std=c++17", "--disable-warnings"};
  size_t size = 0;
  const nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data());
  if (result != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    if (result != NVRTC_ERROR_COMPILATION) {
      throw InputError("NVRTC cannot compile for sm_{}; install a CUDA toolkit that can: {}",
                       architecture, log.c_str());
    }
    throw_bug(fmt::format("a generated kernel does not compile: {}\n{}", log.c_str(), source));
  }
  check(nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

std::string cached_cubin(const std::string& source, int architecture) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return compile_cubin(source, architecture);
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  const fs::path path =
      folder / digest(fmt::format("{}.{} {} {}{}", major, minor, architecture, kPrelude, source));
  std::string cubin = read_cached(path);
  if (cubin.empty()) {
    cubin = compile_cubin(source, architecture);
    write_cached(path, cubin);
  }
  return cubin;
}

}  // namespace lockstep::cuda
