#pragma once

#include "devices/cuda/kernels/source_writer.h"

namespace lockstep::cuda {

// Writes the block's work on one stage of its tile. In scope are `tile`, `first_row`, and the
// group's scratch as `s<i>`. The work starts at `first_thread`, which moves past it, so that small
// stages run side by side.
void write_stage(SourceWriter& out, const LoopGroup& group, const Stage& stage,
                 int64_t& first_thread);

}  // namespace lockstep::cuda
