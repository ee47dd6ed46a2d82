#pragma once

#include <string>

namespace lockstep::cuda {

// Machine code for sm_<architecture>, from a source that follows the prelude. It needs no GPU.
std::string compile_cubin(const std::string& source, int architecture);

// The same, through the kernel cache.
std::string cached_cubin(const std::string& source, int architecture);

}  // namespace lockstep::cuda
