// The variables that a TrainerDesc watches leave the device as outputs of the step.
#pragma once

#include <string>

namespace lockstep {

// Holds the variable as it is when the step ends; integers are i64. A variable whose length varies
// by row has no such output.
inline std::string variable_output(const std::string& variable) { return "variable/" + variable; }

// f32: how many of the variable's elements, on all ranks, are infinite or NaN.
inline std::string non_finite_output(const std::string& variable) {
  return "non_finite/" + variable;
}

}  // namespace lockstep
