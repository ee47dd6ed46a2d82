#pragma once

#include <memory>

#include "compiler/program.h"

namespace lockstep {

class Job;

// The model that a resolved job's `model` names.
std::unique_ptr<Program> import_preset(const Job& job);

}  // namespace lockstep
