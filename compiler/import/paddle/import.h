#pragma once

#include <memory>

#include "compiler/program.h"

namespace lockstep {

class Job;

// The program of a job that has a `paddle` block and resolved paths. It throws InputError for
// every fault of the programs and descriptors, and lists all unsupported ops at once. Tensor files
// are read by saved_values().
std::unique_ptr<Program> import_paddle(const Job& job);

}  // namespace lockstep
