#pragma once

#include <string>

#include "core/plan.h"

namespace lockstep {

// One line, such as "matmul 256x64x112 +bias +relu".
std::string describe(const Work& work);
// "main", "comm", "side1" and so on.
std::string stream_name(const Plan& plan, int stream);

// The instructions and the memory, for people to read.
std::string to_text(const Plan& plan);
// The instructions and their order, for Graphviz.
std::string to_dot(const Plan& plan);

}  // namespace lockstep
