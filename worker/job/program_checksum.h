// A job names its Paddle program by path, and exporting again puts another there. The resolved job
// therefore carries a checksum, which ties checkpoints and models to the program that made them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "worker/job/validate.h"

namespace lockstep {

class Paddle;

// The paths that it covers. The TrainerDesc is left out, since it changes no weight.
std::vector<std::string> checksummed_paths(const Paddle& paddle);

std::string program_checksum(const Paddle& paddle);

// Nothing if the files have the checksum that the job states, or it states none.
std::optional<JobProblem> find_changed_program(const Paddle& paddle);

}  // namespace lockstep
