#include "devices/cuda/kernels/factory.h"

#include "core/error.h"

namespace lockstep::cuda {

KernelFactory::KernelFactory(int ordinal) : ordinal_(ordinal) {}

std::unique_ptr<Kernel> KernelFactory::compile(const KernelSpec& /*spec*/) {
  throw_bug(fmt::format("there are no kernels for cuda:{}", ordinal_));
}

}  // namespace lockstep::cuda
