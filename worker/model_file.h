// The parameters of a State, to and from model.safetensors.
#pragma once

#include <string>

#include "compiler/program.h"
#include "worker/state.h"

namespace lockstep {

inline constexpr const char* kModelFileName = "model.safetensors";

// Throws, and writes nothing, if a parameter is not finite.
void save_model(State& state, const std::string& path);
// The file must hold every parameter of `state`, in its shape.
void load_model(State& state, const std::string& path);
// Writes the tensors that the program brings over their states' first values.
void load_saved_values(State& state, const Program& program);

}  // namespace lockstep
