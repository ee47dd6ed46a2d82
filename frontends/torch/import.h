#pragma once

#include <memory>

#include "compiler/program.h"
#include "job/watched.h"

namespace lockstep {

class Job;

// The module in a resolved job's `torch`.
std::unique_ptr<Program> import_torch(const Job& job, Watched watched = {});

}  // namespace lockstep
