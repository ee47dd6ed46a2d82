// Runs each phase of a table kernel as a launch.
#include <algorithm>

#include "devices/cuda/kernels/precompiled.h"
#include "devices/tables/run.h"

namespace lockstep::cuda {

constexpr uint32_t kThreads = 256;
constexpr uint64_t kMostBlocks = 8192;
// For a count that only the device knows. It is mostly small, and idle blocks take time too.
constexpr uint32_t kResidentBlocks = 2 * 132;
// Transfers wait for the bus, so they take few enough threads to run beside anything.
constexpr uint32_t kTransferThreads = 128;
constexpr uint32_t kTransferBlocks = 132;

template <typename Body>
__global__ void __launch_bounds__(kThreads) each_item(uint64_t count, Body body) {
  for (uint64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads)
    body(i);
}

template <typename Body>
__global__ void __launch_bounds__(kThreads)
    each_row(uint64_t count, uint32_t lane_bits, Body body) {
  const uint32_t lanes = 1 << lane_bits;
  for (uint64_t i = blockIdx.x * kThreads + threadIdx.x; i >> lane_bits < count;
       i += gridDim.x * kThreads) {
    body(i >> lane_bits, i & (lanes - 1), lanes);
  }
}

template <typename Body>
__global__ void __launch_bounds__(kTransferThreads)
    each_transfer(const uint32_t* count, Body body) {
  constexpr uint32_t kLanes = 8;
  for (uint32_t i = (blockIdx.x * kTransferThreads + threadIdx.x) / kLanes; i < *count;
       i += gridDim.x * kTransferThreads / kLanes) {
    body(i, threadIdx.x % kLanes, kLanes);
  }
}

template <typename Body>
__global__ void __launch_bounds__(kThreads)
    each_of_some(const uint32_t* count, uint32_t lanes, Body body) {
  const uint32_t end = *count;
  for (uint32_t i = (blockIdx.x * kThreads + threadIdx.x) / lanes; i < end;
       i += gridDim.x * kThreads / lanes) {
    body(i, threadIdx.x % lanes);
  }
}

struct Launches {
  static constexpr uint32_t kFewLanes = 4;

  template <typename Body>
  void each(uint64_t count, const Body& body) {
    launch(each_item<Body>, blocks_for(count), kThreads, count, body);
  }

  template <typename Body>
  void rows(uint64_t count, uint64_t width, const Body& body) {
    uint32_t lane_bits = 0;
    while (lane_bits < 5 && 4U << lane_bits < width) ++lane_bits;
    launch(each_row<Body>, blocks_for(count << lane_bits), kThreads, count, lane_bits, body);
  }

  template <typename Body>
  void some(const uint32_t* count, uint32_t lanes, const Body& body) {
    launch(each_of_some<Body>, kResidentBlocks, kThreads, count, lanes, body);
  }

  template <typename Body>
  void transfers(const uint32_t* count, const Body& body) {
    launch(each_transfer<Body>, kTransferBlocks, kTransferThreads, count, body);
  }

  static uint32_t blocks_for(uint64_t threads) {
    return std::clamp<uint64_t>((threads + kThreads - 1) / kThreads, 1, kMostBlocks);
  }

  template <typename... Arguments>
  void launch(void (*kernel)(Arguments...), uint32_t blocks, uint32_t threads,
              Arguments... arguments) {
    if (status != cudaSuccess) return;
    cudaFuncAttributes attributes;
    cudaLaunchAttribute last = last_priority();
    const cudaLaunchConfig_t config{blocks, threads, 0, stream, &last, yields ? 1U : 0U};
    status = stream ? cudaLaunchKernelEx(&config, kernel, arguments...)
                    : cudaFuncGetAttributes(&attributes, kernel);
  }

  cudaStream_t stream;
  bool yields;
  cudaError_t status = cudaSuccess;
};

int64_t table_workspace_bytes(const KernelSpec& spec) { return tables::workspace_bytes(spec); }

cudaError_t run_table_phases(const KernelSpec& spec, std::span<std::byte* const> operands,
                             std::byte* workspace, cudaStream_t stream) {
  Launches launches{stream, spec.yields};
  const tables::Call call{spec, operands, workspace};
  std::visit([&](const auto& op) { tables::run(launches, op, call); }, call.work().op);
  return launches.status;
}

}  // namespace lockstep::cuda
