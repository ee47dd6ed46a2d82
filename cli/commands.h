// One file a command.
#pragma once

#include "cli/command.h"

namespace lockstep {

// Training and the daemons.

// Jobs and data.
Command synth_command();

// Models.

}  // namespace lockstep
