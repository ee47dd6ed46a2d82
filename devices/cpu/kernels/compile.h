#pragma once

#include <memory>

#include "devices/cpu/kernels/kernels.h"
#include "devices/device.h"

namespace lockstep {

// Several threads may call this at once.
std::unique_ptr<Kernel> compile_cpu_kernel(const KernelSpec& spec, cpu::Processor processor);

}  // namespace lockstep
