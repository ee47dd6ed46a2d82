// Writes CUDA source for kernels. Nothing here needs CUDA to build or run.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/kernel_spec.h"

namespace lockstep::cuda {

inline constexpr int kBlockThreads = 256;

struct EntryPoint {
  std::string name;
  int64_t blocks = 1;
  int threads = kBlockThreads;
  // Of dynamic shared memory.
  int64_t shared_bytes = 0;
};

// Entry points run in order. Each takes all operands.
struct KernelSource {
  std::string text;
  std::vector<EntryPoint> entry_points;
};

KernelSource write_source(const LoopsKernel& kernel, const KernelSpec& spec);
KernelSource write_source(const RowEntriesKernel& kernel, const KernelSpec& spec);
KernelSource write_source(const UpdateRowsKernel& kernel, const KernelSpec& spec);
KernelSource write_source(const IndexKernel& kernel, const KernelSpec& spec);
KernelSource write_source(const SegmentKernel& kernel, const KernelSpec& spec);
KernelSource write_source(const RankKernel& kernel, const KernelSpec& spec);
// `architecture` is ten times the compute capability.
KernelSource write_source(const AttentionKernel& kernel, const KernelSpec& spec, int architecture);
KernelSource write_source(const CandidateKernel& kernel, const KernelSpec& spec, int architecture);

// Applies the gate, in place, to the result of a plain matmul.
KernelSource write_gate(const MatmulKernel& kernel, const KernelSpec& spec);

}  // namespace lockstep::cuda
