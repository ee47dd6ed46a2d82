// A State, to a model's file, and from that or a checkpoint. runtime/saving/ writes checkpoints.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/program.h"
#include "runtime/gathered_state.h"
#include "runtime/state.h"
#include "store/safetensors.h"

namespace lockstep {

struct Plan;

// Throws InputError if load_model would, for a missing tensor or another shape. It reads no values.
void require_model_fits(const Plan& plan, const TensorFile& file);

// All ranks call these, and rank 0 reads or writes. They throw, and write nothing, if a parameter
// is not finite. They call `tick` after each chunk.
void read_model(State& state, int rules, const std::function<void()>& tick,
                const std::function<void(const TensorFile&)>& reader);
void save_model(State& state, const std::string& path, int rules,
                const std::function<void()>& tick = {});
// The file must hold every parameter of `state`, in its shape. If `expects_all`, any other tensor
// gets a warning; a Paddle program may well use only some of its parameters.
void load_model(State& state, const TensorFile& file, bool expects_all);
// Writes the tensors that the program brings over their states' first values.
void load_saved_values(State& state, const Program& program);

// This rank's part of the file's tensor of that name.
void load_tensor(State& state, const StateView& view, const TensorFile& file,
                 const std::function<void()>& tick);
// The view's name in the file, which may have this rank's own value of it.
std::string stored_name(const State& state, const StateView& view, const TensorFile& file);
// Those that a checkpoint holds.
std::vector<StateView> saved_views(std::vector<StateView> views);
// The parameter that "optimizer/KIND/NAME" belongs to. Any other name stands for itself.
std::string parameter_of(const std::string& name);
// Throws RecurringError unless these f32 values are all finite.
void require_finite(const std::string& parameter, std::span<const std::byte> values);

// From a checkpoint of the same job. Ranks need not call it together.
void load_tensors(State& state, const TensorFile& file, const std::function<void()>& tick);

}  // namespace lockstep
