#pragma once

#include <string>

#include "core/plan.h"

namespace lockstep {

// Bytes of one rank's states. The first three are on its device.
struct MemoryUse {
  int64_t parameters = 0;
  int64_t other_state = 0;
  int64_t managed_tables = 0;
  int64_t offloaded = 0;
};
MemoryUse memory_use(const Plan& plan);

// One line, such as "matmul 256x64x112 +bias +relu".
std::string describe(const Work& work);
// "main", "comm", "side1" and so on.
std::string stream_name(const Plan& plan, int stream);

// The instructions and the memory, for people to read.
std::string to_text(const Plan& plan);
// The instructions and their order, for Graphviz.
std::string to_dot(const Plan& plan);

}  // namespace lockstep
