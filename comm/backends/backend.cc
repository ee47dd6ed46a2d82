#include "comm/backends/backend.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/log.h"
#include "base/scan.h"
#include "comm/backends/cuda_module.h"
#include "comm/gloo/communicator.h"
#include "devices/cpu/device.h"

namespace lockstep {
namespace {

// Keeps apart the groups that share a ring id.
class GroupExchange final : public IdExchange {
 public:
  GroupExchange(std::unique_ptr<IdExchange> exchange, const Ring& ring)
      : exchange_(std::move(exchange)) {
    uint64_t hash = 0;
    for (int member : ring.members) hash = (hash ^ member) * 0x100000001B3 + 1;
    prefix_ = fmt::format("group_{:x}/", hash);
  }

  void publish(const std::string& key, const std::string& id, Deadline deadline) override {
    exchange_->publish(prefix_ + key, id, deadline);
  }
  std::string fetch(const std::string& key, Deadline deadline) override {
    return exchange_->fetch(prefix_ + key, deadline);
  }
  std::vector<std::string> fetch_all(const std::string& prefix, int ranks,
                                     Deadline deadline) override {
    return exchange_->fetch_all(prefix_ + prefix, ranks, deadline);
  }

 private:
  std::unique_ptr<IdExchange> exchange_;
  std::string prefix_;
};

}  // namespace

DeviceRequest parse_device_request(std::string_view text) {
  if (text == "auto") return {};
  if (text == "cpu") return {DeviceKind::kCpu};
  if (text == "cuda") return {DeviceKind::kCuda};
  std::string_view rest = text;
  const int ordinal = take(rest, "cuda:") ? parse_whole_text<int>(rest).value_or(-1) : -1;
  if (ordinal >= 0) return {DeviceKind::kCuda, ordinal};
  throw InputError("unknown device '{}'; use auto, cpu, cuda or cuda:N", text);
}

std::string to_string(const DeviceId& id) {
  return id.kind == DeviceKind::kCpu ? "cpu" : fmt::format("cuda:{}", id.ordinal);
}

GpuCount count_gpus() {
  // Asking this first spares a host without GPUs from loading CUDA's large libraries.
  if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr) {
    return {0, "no NVIDIA driver (libcuda.so.1) is installed"};
  }
  try {
    return load_cuda_module().count_gpus();
  } catch (const InputError& error) {
    return {0, error.what()};
  }
}

DeviceId choose_device(const DeviceRequest& request, int local_rank) {
  if (request.kind == DeviceKind::kCpu) return {};
  const GpuCount gpus = count_gpus();
  if (gpus.count == 0) {
    if (request.kind) throw InputError("cannot use a GPU: {}; try --device cpu", gpus.why_none);
    log_info("using the CPU: {}", gpus.why_none);
    return {};
  }
  const int ordinal = request.ordinal.value_or(local_rank % gpus.count);
  if (ordinal >= gpus.count) {
    throw InputError("there is no cuda:{}; the last visible GPU is cuda:{}", ordinal,
                     gpus.count - 1);
  }
  return {DeviceKind::kCuda, ordinal};
}

std::unique_ptr<Device> open_device(const DeviceId& id) {
  if (id.kind == DeviceKind::kCpu) return open_cpu_device();
  const DeviceId checked = choose_device({id.kind, id.ordinal});
  return load_cuda_module().open_device(checked.ordinal);
}

std::unique_ptr<Communicator> connect(Device& device, const CommunicatorOptions& options,
                                      IdExchange& exchange) {
  expect(options.rank >= 0 && options.rank < options.size, "a rank is in its communicator");
  if (device.kind() == DeviceKind::kCpu) return connect_gloo(options, exchange);
  return load_cuda_module().connect(device, options, exchange);
}

std::unique_ptr<Communicator> connect_with_rings(Device& device, const CommunicatorOptions& options,
                                                 const RingExchanges& exchanges) {
  std::unique_ptr<Communicator> all = connect(device, options, *exchanges(0));
  all->set_ring_connector([&device, options, exchanges](const Ring& ring) {
    CommunicatorOptions within = options;
    within.rank = ring.place();
    within.size = ring.size();
    GroupExchange exchange(exchanges(ring.id), ring);
    return connect(device, within, exchange);
  });
  return all;
}

}  // namespace lockstep
