#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "devices/cuda/driver/context.h"
#include "devices/device.h"

struct cublasLtContext;

namespace lockstep::cuda {

// Must outlive its streams, events and kernels.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal);
  ~CudaDevice() override;

  Context& context() { return context_; }
  // As Linux writes it, such as 0000:3b:00.0.
  const std::string& bus_id() const { return bus_id_; }

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  std::string description() const override { return name_; }
  Buffer allocate(int64_t bytes) override;
  Buffer allocate_pinned(int64_t bytes) override;
  Buffer pin(Buffer memory, int64_t bytes) override;
  std::unique_ptr<Region> reserve(int64_t most_bytes, bool on_host) override;
  int64_t free_bytes() override;
  std::unique_ptr<Stream> create_stream(std::string_view name, StreamPriority priority) override;
  std::unique_ptr<Event> create_event() override;
  std::unique_ptr<Kernel> compile(const KernelSpec& spec) override;
  Launch capture(Stream& origin, std::function<void()> enqueue) override;

 private:
  Buffer own(void* memory, cudaError_t (*free)(void*));

  Context context_;
  std::string name_;
  std::string bus_id_;
  int architecture_ = 0;
  // Started on first use, since that is slow.
  std::once_flag blas_started_;
  cublasLtContext* blas_ = nullptr;
};

}  // namespace lockstep::cuda
