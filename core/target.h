#pragma once

#include <cstdint>

namespace lockstep {

enum class DeviceKind : uint8_t { kCpu, kCuda };

}  // namespace lockstep
