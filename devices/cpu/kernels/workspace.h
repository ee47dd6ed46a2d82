#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace lockstep::cpu {

// Working memory that only grows. Kernels keep one for each thread, so that it stays in that core's
// cache from one kernel to the next, and nothing is allocated after the first step.
class Workspace {
 public:
  static constexpr int64_t kAlignment = 64;

  // Contents are undefined, and earlier results are no longer valid.
  template <typename T>
  T* reserve(int64_t count) {
    const size_t bytes = count * sizeof(T);
    if (bytes > bytes_) {
      memory_.reset(::operator new(bytes, std::align_val_t{kAlignment}));
      bytes_ = bytes;
    }
    return static_cast<T*>(memory_.get());
  }

 private:
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory, std::align_val_t{kAlignment}); }
  };

  std::unique_ptr<void, Free> memory_;
  size_t bytes_ = 0;
};

}  // namespace lockstep::cpu
