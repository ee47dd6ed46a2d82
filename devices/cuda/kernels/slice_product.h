#pragma once

#include "devices/cuda/kernels/source_writer.h"

namespace lockstep::cuda {

// Writes the stage for tensor cores, if it is a matrix product in each row and may use them.
bool write_slice_product(SourceWriter& out, const LoopGroup& group, const Stage& stage);

}  // namespace lockstep::cuda
