#include "devices/cpu/kernels/compile.h"

#include "core/error.h"

namespace lockstep {

std::unique_ptr<Kernel> compile_cpu_kernel(const KernelSpec& /*spec*/) {
  throw_bug("there are no CPU kernels");
}

}  // namespace lockstep
