#include "devices/cuda/driver/stream.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "devices/cuda/driver/context.h"
#include "devices/cuda/driver/delay.h"
#include "devices/cuda/driver/status.h"

namespace lockstep::cuda {
namespace {

using namespace std::chrono_literals;

class CudaEvent final : public Event {
 public:
  CudaEvent(Context& context, unsigned flags) : context_(context) {
    context_.activate();
    check(cudaEventCreateWithFlags(&event_, flags), "create an event");
  }
  ~CudaEvent() override { ignore(cudaEventDestroy(event_)); }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  cudaEvent_t handle() const { return event_; }

  // Polls, since cudaEventSynchronize has no deadline. The shortest sleep is as long as a whole
  // step, so it spins first.
  bool wait_until(Deadline deadline) override {
    context_.activate();
    const Deadline spin_end = after(5ms);
    while (!is_done()) {
      const Deadline now = Clock::now();
      if (now >= deadline) return false;
      now < spin_end ? std::this_thread::yield() : std::this_thread::sleep_for(100us);
    }
    return true;
  }

 private:
  bool is_done() const {
    const cudaError_t status = cudaEventQuery(event_);
    ignore(status);
    if (status == cudaErrorNotReady) return false;
    check(status, "finish its work");
    return true;
  }

  Context& context_;
  cudaEvent_t event_ = nullptr;
};

class CudaTimestamp final : public Timestamp {
 public:
  explicit CudaTimestamp(Context& context) : event_(context, cudaEventDefault) {}

  void record(Stream& stream) override { stream.record(event_); }

  double microseconds_since(const Timestamp& earlier) const override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds,
                               static_cast<const CudaTimestamp&>(earlier).event_.handle(),
                               event_.handle()),
          "read a time");
    return 1000.0 * milliseconds;
  }

 private:
  CudaEvent event_;
};

// Records a stream's work for as long as it lives.
class Capture {
 public:
  Capture(Context& context, cudaStream_t origin) : context_(context), origin_(origin) {
    context_.begin_capture();
    // In the default mode, a reader thread that allocated would break the capture.
    const cudaError_t status = cudaStreamBeginCapture(origin_, cudaStreamCaptureModeThreadLocal);
    if (status != cudaSuccess) context_.end_capture();
    check(status, "begin a capture");
  }

  ~Capture() {
    if (recording_) ignore(cudaStreamEndCapture(origin_, &graph_));
    if (graph_ != nullptr) ignore(cudaGraphDestroy(graph_));
    context_.end_capture();
  }

  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  cudaGraphExec_t instantiate() {
    recording_ = false;
    check(cudaStreamEndCapture(origin_, &graph_), "end a capture");
    cudaGraphExec_t executable = nullptr;
    check(
        cudaGraphInstantiateWithFlags(&executable, graph_, cudaGraphInstantiateFlagUseNodePriority),
        "instantiate a graph");
    return executable;
  }

 private:
  Context& context_;
  cudaStream_t origin_;
  cudaGraph_t graph_ = nullptr;
  bool recording_ = true;
};

int priority_number(const Context& context, StreamPriority priority) {
  context.activate();
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "read the stream priorities");
  // Lower numbers go first. The first and the last are kept for kernels that ask for them.
  return std::clamp(priority == StreamPriority::kHigh ? greatest + 1 : least - 1, greatest, least);
}

cudaEvent_t handle_of(Event& event) { return static_cast<CudaEvent&>(event).handle(); }

}  // namespace

CudaStream::CudaStream(Context& context, StreamPriority priority)
    : context_(context), stream_(context.create_stream(priority_number(context, priority))) {}

CudaStream::~CudaStream() { context_.retire_stream(stream_); }

cudaStream_t CudaStream::handle() const {
  context_.activate();
  return stream_;
}

void CudaStream::copy(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle()), "copy");
}

void CudaStream::fill(void* to, uint8_t value, int64_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(to, value, bytes, handle()), "fill memory");
}

void CudaStream::record(Event& event) {
  check(cudaEventRecord(handle_of(event), handle()), "record an event");
}

void CudaStream::wait(Event& event) {
  check(cudaStreamWaitEvent(handle(), handle_of(event), 0), "wait for an event");
}

void CudaStream::occupy(std::chrono::nanoseconds time, int multiprocessors) {
  check(launch_delay(time.count(), multiprocessors, handle()), "delay a stream");
}

std::unique_ptr<Timestamp> CudaStream::create_timestamp() {
  return std::make_unique<CudaTimestamp>(context_);
}

void CudaStream::begin_range(const std::string& name) { nvtxRangePushA(name.c_str()); }

void CudaStream::end_range() { nvtxRangePop(); }

std::unique_ptr<Event> create_event(Context& context) {
  return std::make_unique<CudaEvent>(context, cudaEventDisableTiming);
}

Launch capture_graph(Context& context, CudaStream& origin, std::function<void()> enqueue) {
  Capture capture(context, origin.handle());
  enqueue();
  // Destroying the graph does not wait: a launch that is in flight finishes first.
  const std::shared_ptr<CUgraphExec_st> graph(
      capture.instantiate(),
      [](cudaGraphExec_t executable) { ignore(cudaGraphExecDestroy(executable)); });
  // `enqueue` is kept for whatever it owns.
  return [graph, enqueue = std::move(enqueue)](Stream& stream) {
    check(cudaGraphLaunch(graph.get(), as_cuda(stream).handle()), "launch a graph");
  };
}

}  // namespace lockstep::cuda
