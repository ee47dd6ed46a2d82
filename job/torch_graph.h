// The graph of a job from PyTorch, as a file and within the job.
#pragma once

#include <string>
#include <vector>

#include "job/validate.h"

namespace lockstep {

class Torch;
class TorchGraph;

// Throws InputError, naming the file, if it is malformed, too large or of a newer format.
TorchGraph parse_torch_graph(const Torch& torch);

// Makes the paths absolute, and reads the graph into the job unless it is there.
void resolve_torch(Torch& torch, const std::string& folder, std::vector<JobProblem>& problems);

// What must stay the same for a job to resume: not the paths, nor the lines of the user's Python.
Torch torch_identity(Torch torch);

}  // namespace lockstep
