#pragma once

#include <memory>

#include "compiler/program.h"

namespace lockstep {

class Job;
class Model;

// Gives a preset the widths that it leaves out.
void fill_model_defaults(Model& model);

// The preset or the list of layers in a resolved job's `model`.
std::unique_ptr<Program> import_preset(const Job& job);

}  // namespace lockstep
