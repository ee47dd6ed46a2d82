// Loads what fits of files that are of another model: for a warm start, or a job that has changed.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/state.h"
#include "store/tensor_file.h"

namespace lockstep {

// The names of parameters.
struct MatchedTensors {
  std::vector<std::string> loaded;
  // No file has them in their shape.
  std::vector<std::string> fresh;
  // Of the last file, those that `state` has no place for.
  std::vector<std::string> unused;
};
// Loads each parameter from the first of `files` that has it in its shape. If the last is a
// `checkpoint`, the parameters from it bring their optimizer state, and its counters are loaded.
MatchedTensors load_matching(State& state, const std::vector<const TensorFile*>& files,
                             bool checkpoint, const std::function<void()>& tick);

}  // namespace lockstep
