#pragma once

#include <span>

#include "cli/command.h"

namespace lockstep {

// Fills in the arguments of the command that was named, and returns it. Returns null after printing
// the help or the version. Throws InputError for a wrong command line.
const Command* parse_command_line(std::span<const Command> commands, int argc,
                                  const char* const* argv);

}  // namespace lockstep
