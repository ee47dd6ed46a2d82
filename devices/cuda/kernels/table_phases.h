#pragma once

#include <cuda_runtime_api.h>

#include <span>

#include "core/kernel_spec.h"

namespace lockstep::cuda {

int64_t table_workspace_bytes(const KernelSpec& spec);
// With no stream it only loads the kernels, which at a launch could wait for a running collective.
cudaError_t run_table_phases(const KernelSpec& spec, std::span<std::byte* const> operands,
                             std::byte* workspace, cudaStream_t stream);

}  // namespace lockstep::cuda
