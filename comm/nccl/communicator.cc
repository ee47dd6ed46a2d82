#include "comm/nccl/communicator.h"

#include <nccl.h>

#include <exception>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "comm/nccl/rendezvous.h"
#include "devices/cuda/driver/status.h"
#include "devices/cuda/driver/stream.h"

namespace lockstep::cuda {
namespace {

constexpr std::chrono::seconds kShutdownTime(10);
constexpr std::chrono::milliseconds kLookInterval(100);
constexpr int64_t kProgressBytes = 1 << 20;

// NCCL's set-up and shutdown can block for ever. The call is given up once `patience` has passed
// without the process taking more memory, or `limit` in all. It is then left to its thread, so it
// must own all that it uses, and the process should end soon.
template <typename Call>
auto run_patiently(Clock::duration patience, Clock::duration limit, Call call)
    -> std::optional<decltype(call())> {
  std::packaged_task<decltype(call())()> task(std::move(call));
  auto result = task.get_future();
  std::thread thread(std::move(task));
  const Deadline latest = after(limit);
  Deadline deadline = after(patience);
  int64_t held = resident_bytes();
  while (result.wait_for(kLookInterval) == std::future_status::timeout) {
    if (const int64_t now = resident_bytes(); now > held + kProgressBytes) {
      held = now;
      deadline = after(patience);
    }
    if (Clock::now() < std::min(deadline, latest)) continue;
    thread.detach();
    return std::nullopt;
  }
  thread.join();
  return result.get();
}

[[noreturn]] void throw_unreached(const CommunicatorOptions& options) {
  throw RunError(
      "rank {} at {} did not reach the other ranks through NCCL in {} ms; NCCL_DEBUG=INFO shows "
      "what it tried, and NCCL_SOCKET_IFNAME chooses the network",
      options.rank, options.address, options.connect_timeout.count());
}

ncclDataType_t to_nccl(DType dtype) {
  switch (dtype) {
    case DType::kF32: return ncclFloat32;
    case DType::kF64: return ncclFloat64;
    case DType::kBF16: return ncclBfloat16;
    case DType::kF16: return ncclFloat16;
    case DType::kI64: return ncclInt64;
    case DType::kU32: return ncclUint32;
    case DType::kU8: return ncclUint8;
  }
  throw_bug("unknown dtype");
}

ncclRedOp_t to_nccl(Reduction reduction) {
  switch (reduction) {
    case Reduction::kSum: return ncclSum;
    case Reduction::kMax: return ncclMax;
    case Reduction::kMin: return ncclMin;
    case Reduction::kProduct: return ncclProd;
  }
  throw_bug("unknown reduction");
}

cudaStream_t handle_of(Stream& stream) { return as_cuda(stream).handle(); }

ncclResult_t exchange_blocks(ncclComm_t comm, int size, const void* from, void* to, int64_t bytes,
                             cudaStream_t stream) {
  ncclResult_t result = ncclGroupStart();
  for (int peer = 0; peer < size && result == ncclSuccess; ++peer) {
    const auto* sent = static_cast<const std::byte*>(from) + peer * bytes;
    auto* received = static_cast<std::byte*>(to) + peer * bytes;
    result = ncclSend(sent, bytes, ncclUint8, peer, comm, stream);
    if (result == ncclSuccess) result = ncclRecv(received, bytes, ncclUint8, peer, comm, stream);
  }
  const ncclResult_t launched = ncclGroupEnd();
  return result == ncclSuccess ? launched : result;
}

// Links are made on first use, which blocks the caller and cannot be captured safely.
void warm_up(ncclComm_t comm, int size, Collective::Kind kind) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  const size_t count = 2 * static_cast<size_t>(size);
  void* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(float)), "allocate memory");
  check(cudaMemsetAsync(memory, 0, count * sizeof(float), stream), "fill memory");
  auto* values = static_cast<float*>(memory);
  check_nccl(kind == Collective::Kind::kAllToAll
                 ? exchange_blocks(comm, size, values, values + size, sizeof(float), stream)
                 : ncclAllReduce(values, values, count, ncclFloat32, ncclSum, comm, stream),
             "warm up");
  check(cudaStreamSynchronize(stream), "finish the first collectives");
  ignore(cudaFree(memory));
  ignore(cudaStreamDestroy(stream));
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Context& context, ncclComm_t comm, CommunicatorOptions options)
      : context_(context), comm_(comm), options_(std::move(options)) {}

  // Destroying flushes what peers still need. Only aborting ends a collective that is stuck.
  ~NcclCommunicator() override {
    // NCCL forbids both while another thread is in a call.
    if (is_in_abandoned_call_) return;
    const bool healthy =
        std::uncaught_exceptions() == 0 && async_error() == ncclSuccess && context_.collect();
    try {
      const auto ended = run_patiently(
          kShutdownTime, kShutdownTime, [comm = comm_, healthy, ordinal = context_.ordinal()] {
            ignore(cudaSetDevice(ordinal));
            return healthy ? ncclCommDestroy(comm) : ncclCommAbort(comm);
          });
      if (!ended) log_warning("NCCL did not shut down in {} s", kShutdownTime.count());
    } catch (const std::exception& error) {
      write_log(LogLevel::kWarning, error.what());
    }
  }

  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  int rank() const override { return options_.rank; }
  int size() const override { return options_.size; }

  void all_reduce(const void* from, void* to, int64_t count, DType dtype, Reduction reduction,
                  Stream& stream) override {
    if (count == 0) return;
    check_nccl(ncclAllReduce(from, to, count, to_nccl(dtype), to_nccl(reduction), comm_,
                             handle_of(stream)),
               "all-reduce");
  }

  void reduce(const void* from, void* to, int64_t count, DType dtype, Reduction reduction, int root,
              Stream& stream) override {
    if (count == 0) return;
    check_nccl(ncclReduce(from, to, count, to_nccl(dtype), to_nccl(reduction), root, comm_,
                          handle_of(stream)),
               "reduce");
  }

  void broadcast(const void* from, void* to, int64_t bytes, int root, Stream& stream) override {
    if (bytes == 0) return;
    check_nccl(ncclBroadcast(from, to, bytes, ncclUint8, root, comm_, handle_of(stream)),
               "broadcast");
  }

  void all_gather(const void* from, void* to, int64_t bytes, Stream& stream) override {
    if (bytes == 0) return;
    check_nccl(ncclAllGather(from, to, bytes, ncclUint8, comm_, handle_of(stream)), "all-gather");
  }

  void reduce_scatter(const void* from, void* to, int64_t count, DType dtype, Reduction reduction,
                      Stream& stream) override {
    if (count == 0) return;
    check_nccl(ncclReduceScatter(from, to, count, to_nccl(dtype), to_nccl(reduction), comm_,
                                 handle_of(stream)),
               "reduce-scatter");
  }

  void all_to_all(const void* from, void* to, int64_t bytes, Stream& stream) override {
    if (bytes == 0) return;
    check_nccl(exchange_blocks(comm_, size(), from, to, bytes, handle_of(stream)), "all-to-all");
  }

  // An all-to-all has links of its own, which take gigabytes on a host of 8 GPUs.
  std::unique_ptr<Kernel> compile(const Collective& collective) override {
    if (collective.kind == Collective::Kind::kAllToAll && !std::exchange(has_direct_links_, true)) {
      // The other ranks may still be compiling.
      const auto opened = run_patiently(options_.peer_timeout, options_.peer_timeout,
                                        [comm = comm_, size = size(), gpu = context_.ordinal()] {
                                          cuda::check(cudaSetDevice(gpu), "select the GPU");
                                          warm_up(comm, size, Collective::Kind::kAllToAll);
                                          return true;
                                        });
      is_in_abandoned_call_ = !opened;
      if (!opened) throw_unreached(options_);
    }
    return Communicator::compile(collective);
  }

  void check() override { check_nccl(async_error(), "reach another rank"); }

 private:
  ncclResult_t async_error() const {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(comm_, &state);
    if (asked != ncclSuccess) return asked;
    return state == ncclInProgress ? ncclSuccess : state;
  }

  Context& context_;
  ncclComm_t comm_;
  CommunicatorOptions options_;
  bool has_direct_links_ = false;
  bool is_in_abandoned_call_ = false;
};

}  // namespace

std::unique_ptr<Communicator> connect_nccl(CudaDevice& device, const CommunicatorOptions& options,
                                           IdExchange& exchange) {
  const ncclUniqueId id =
      agree_on_id(device.bus_id(), options, exchange, after(options.connect_timeout));
  // A blocking communicator launches on the caller's thread, as a capture needs.
  const auto connect = [id, options, ordinal = device.context().ordinal()] {
    check(cudaSetDevice(ordinal), "select the GPU");
    ncclComm_t made = nullptr;
    check_nccl(ncclCommInitRank(&made, options.size, id, options.rank), "connect the ranks");
    warm_up(made, options.size, Collective::Kind::kAllReduce);
    return made;
  };
  const auto comm = run_patiently(options.connect_timeout, 10 * options.connect_timeout, connect);
  if (!comm) throw_unreached(options);
  return std::make_unique<NcclCommunicator>(device.context(), *comm, options);
}

}  // namespace lockstep::cuda
