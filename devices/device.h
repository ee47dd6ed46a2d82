// One interface to CPUs and GPUs. Work is asynchronous on both, and only streams and events order
// it. No destructor throws or waits without limit.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/deadline.h"
#include "core/target.h"

namespace lockstep {

struct KernelSpec;

// Owns memory that is aligned to 256 bytes, and must not outlive its device.
using Buffer = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;

// Memory that grows where it is, so that nothing moves and no address changes.
class Region {
 public:
  virtual ~Region() = default;
  virtual std::byte* data() const = 0;
  // Makes at least its first `bytes` usable. It fails as Device::allocate does.
  virtual void grow(int64_t bytes) = 0;
};

// Marks a point in a stream. A wait refers to the latest record that was enqueued before it.
class Event {
 public:
  virtual ~Event() = default;
  // Blocks the host. False if the deadline passed first; throws if earlier work failed.
  [[nodiscard]] virtual bool wait_until(Deadline deadline) = 0;
};

class Stream;

// The moment at which a stream reaches a point, by the device's own clock. It cannot be captured.
class Timestamp {
 public:
  virtual ~Timestamp() = default;
  virtual void record(Stream& stream) = 0;
  // Both must have been reached.
  virtual double microseconds_since(const Timestamp& earlier) const = 0;
};

// Runs work in order. One host thread enqueues.
class Stream {
 public:
  virtual ~Stream() = default;
  // Either side may be device or host memory, which stays valid until the copy has run.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void fill(void* to, uint8_t value, int64_t bytes) = 0;
  virtual void record(Event& event) = 0;
  virtual void wait(Event& event) = 0;
  // Holds the stream up. A GPU also keeps large kernels off that many of its multiprocessors.
  virtual void occupy(std::chrono::nanoseconds time, int multiprocessors) = 0;
  void delay(std::chrono::nanoseconds time) { occupy(time, 0); }

  // It serves any stream of the device.
  virtual std::unique_ptr<Timestamp> create_timestamp() = 0;
  // Names what is enqueued between the two, for the device's own profiler: NVTX ranges on CUDA.
  virtual void begin_range(const std::string& /*name*/) {}
  virtual void end_range() {}
};

// Work that is bound to its operands. Each call enqueues it. It must outlive what it enqueues.
using Launch = std::function<void(Stream&)>;

// A compiled kernel. It must outlive what it binds.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual Launch bind(std::span<std::byte* const> operands) = 0;
};

enum class StreamPriority : uint8_t { kNormal, kHigh };

class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceKind kind() const = 0;
  // The hardware's name, for logs and benchmarks.
  virtual std::string description() const = 0;

  // Contents are undefined. A failure throws RunError with the bytes needed and free.
  virtual Buffer allocate(int64_t bytes) = 0;
  // Host memory that copies reach directly. Any thread may call this, even during a capture.
  virtual Buffer allocate_pinned(int64_t bytes) = 0;
  // Makes other host memory like that, and owns it from now on. Any thread may call this.
  virtual Buffer pin(Buffer memory, int64_t /*bytes*/) { return memory; }
  // Takes only addresses. Both the host and kernels reach a region that is `on_host`, but copies do
  // not.
  virtual std::unique_ptr<Region> reserve(int64_t most_bytes, bool on_host) = 0;
  virtual int64_t free_bytes() = 0;

  virtual std::unique_ptr<Stream> create_stream(std::string_view name, StreamPriority priority) = 0;
  virtual std::unique_ptr<Event> create_event() = 0;

  // Several threads may compile at once.
  virtual std::unique_ptr<Kernel> compile(const KernelSpec& spec) = 0;

  // Turns what `enqueue` puts on `origin`, and on streams that fork from it and join it again, into
  // one launch on `origin`. `enqueue` is kept, and may be called at every launch.
  virtual Launch capture(Stream& origin, std::function<void()> enqueue) = 0;
};

}  // namespace lockstep
