#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>

#include "devices/device.h"

namespace lockstep::cuda {

class Context;

// Never synchronises with the default stream. A copy to pageable memory blocks the host.
class CudaStream final : public Stream {
 public:
  CudaStream(Context& context, StreamPriority priority);
  ~CudaStream() override;
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  // Also makes the stream's GPU the calling thread's current one, as a launch needs.
  cudaStream_t handle() const;

  void copy(void* to, const void* from, int64_t bytes) override;
  void fill(void* to, uint8_t value, int64_t bytes) override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void occupy(std::chrono::nanoseconds time, int multiprocessors) override;
  std::unique_ptr<Timestamp> create_timestamp() override;
  void begin_range(const std::string& name) override;
  void end_range() override;

 private:
  Context& context_;
  cudaStream_t stream_;
};

// The stream must come from a CUDA device.
inline CudaStream& as_cuda(Stream& stream) { return static_cast<CudaStream&>(stream); }

std::unique_ptr<Event> create_event(Context& context);

// One CUDA graph, whose kernels keep their streams' priorities.
Launch capture_graph(Context& context, CudaStream& origin, std::function<void()> enqueue);

}  // namespace lockstep::cuda
