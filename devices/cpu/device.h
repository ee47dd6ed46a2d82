#pragma once

#include <memory>

#include "devices/device.h"

namespace lockstep {

namespace cpu {
struct Simd;
}

// It computes with the threads that one rank alone on this host would get, and with the fastest of
// cpu::instruction_sets() unless one is given.
std::unique_ptr<Device> open_cpu_device(const cpu::Simd* simd = nullptr);

// Results do not depend on this. The device must be a CPU; lower the count before its first launch.
void set_cpu_threads(Device& device, int threads);

}  // namespace lockstep
