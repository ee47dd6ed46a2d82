#pragma once

#include <memory>

#include "devices/device.h"

namespace lockstep::cuda {

class KernelFactory {
 public:
  explicit KernelFactory(int ordinal);

  // Several threads may call this at once. The GPU is the calling thread's current one.
  std::unique_ptr<Kernel> compile(const KernelSpec& spec);

 private:
  int ordinal_;
};

}  // namespace lockstep::cuda
