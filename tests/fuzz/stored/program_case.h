// One ProgramDesc stands for a whole job. Its blocks are rank 0's main and startup programs, then
// rank 1's. The bits of the first block's `idx` choose the job's settings.
#pragma once

#include <filesystem>

#include "compiler/pipeline/compile.h"
#include "proto/paddle_program.pb.h"

namespace lockstep::fuzz {

// Writes the job's files into `folder`, imports it and, if it is small, compiles and exports it.
// Throws InputError if any of that is refused.
void run_program_case(const paddle::framework::proto::ProgramDesc& desc,
                      const std::filesystem::path& folder);

// Gives whether it was small enough to export, too.
bool compile_if_small(const Program& program, Mode mode, const CompileOptions& options);

}  // namespace lockstep::fuzz
