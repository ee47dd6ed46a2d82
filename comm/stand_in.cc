#include "comm/stand_in.h"

#include <algorithm>

#include "comm/lone_stream.h"

namespace lockstep {
namespace {

using Kind = Collective::Kind;

void copy(void* to, const void* from, int64_t bytes, Stream& stream) {
  if (to != from && bytes > 0) stream.copy(to, from, bytes);
}

// Delivers the blocks of keys that a rank sent to itself in its latest steps.
class EarlierKeys final : public Kernel {
 public:
  EarlierKeys(int64_t block_bytes, int ranks, Device& device)
      : block_bytes_(block_bytes),
        kept_bytes_(block_bytes * (ranks - 1)),
        kept_(device.allocate(kept_bytes_)) {
    const LoneStream stream(device, "the stand-in's keys");
    // Such records are empty.
    stream->fill(kept_.get(), 0xFF, kept_bytes_);
    stream.finish();
  }

  Launch bind(std::span<std::byte* const> operands) override {
    return [this, from = operands.front(), to = operands.back()](Stream& stream) {
      copy(to, from, block_bytes_, stream);
      copy(to + block_bytes_, kept_.get(), kept_bytes_, stream);
      copy(kept_.get(), to, kept_bytes_, stream);
    };
  }

 private:
  int64_t block_bytes_;
  int64_t kept_bytes_;
  Buffer kept_;
};

// Runs the copies that deliver a collective's result beside the wait for the network.
class Delayed final : public Kernel {
 public:
  Delayed(std::unique_ptr<Kernel> delivery, double microseconds, int multiprocessors,
          Device& device, Stream& beside)
      : delivery_(std::move(delivery)),
        time_(static_cast<int64_t>(microseconds * 1000)),
        multiprocessors_(multiprocessors),
        beside_(beside),
        begun_(device.create_event()),
        ended_(device.create_event()) {}

  Launch bind(std::span<std::byte* const> operands) override {
    return [this, deliver = delivery_->bind(operands)](Stream& stream) {
      stream.record(*begun_);
      beside_.wait(*begun_);
      beside_.occupy(time_, multiprocessors_);
      beside_.record(*ended_);
      deliver(stream);
      stream.wait(*ended_);
    };
  }

 private:
  std::unique_ptr<Kernel> delivery_;
  std::chrono::nanoseconds time_;
  int multiprocessors_;
  Stream& beside_;
  std::unique_ptr<Event> begun_;
  std::unique_ptr<Event> ended_;
};

class StandIn final : public Communicator {
 public:
  StandIn(const Network& network, int size, Device& device, bool is_free)
      : network_(network),
        size_(size),
        device_(device),
        is_free_(is_free),
        beside_(device.create_stream("network", StreamPriority::kHigh)) {}

  int rank() const override { return 0; }
  int size() const override { return size_; }

  void all_reduce(const void* from, void* to, int64_t count, DType dtype, Reduction,
                  Stream& stream) override {
    copy(to, from, count * size_of(dtype), stream);
  }

  void reduce(const void* from, void* to, int64_t count, DType dtype, Reduction, int /*root*/,
              Stream& stream) override {
    copy(to, from, count * size_of(dtype), stream);
  }

  void broadcast(const void* from, void* to, int64_t bytes, int /*root*/, Stream& stream) override {
    copy(to, from, bytes, stream);
  }

  void all_gather(const void* from, void* to, int64_t bytes, Stream& stream) override {
    copy(to, from, bytes, stream);
    for (int done = 1; done < size_; done *= 2) {
      copy(static_cast<std::byte*>(to) + done * bytes, to, std::min(done, size_ - done) * bytes,
           stream);
    }
  }

  void reduce_scatter(const void* from, void* to, int64_t count, DType dtype, Reduction,
                      Stream& stream) override {
    copy(to, from, count * size_of(dtype), stream);
  }

  void all_to_all(const void* from, void* to, int64_t bytes, Stream& stream) override {
    copy(to, from, bytes * size_, stream);
  }

  std::unique_ptr<Kernel> compile(const Collective& collective) override {
    // A managed table's keys are u32 words, and a replicated table's entries are i64.
    const bool has_keys =
        (collective.kind == Kind::kAllToAll || collective.kind == Kind::kAllGather) &&
        (collective.dtype == DType::kU32 || collective.dtype == DType::kI64);
    std::unique_ptr<Kernel> delivery =
        has_keys ? std::make_unique<EarlierKeys>(collective.count * size_of(collective.dtype),
                                                 size_, device_)
                 : Communicator::compile(collective);
    if (is_free_) return delivery;
    return std::make_unique<Delayed>(std::move(delivery), network_.microseconds(collective),
                                     network_.multiprocessors(collective), device_, *beside_);
  }

  void check() override {}

  std::vector<int> hosts() const override {
    std::vector<int> lowest(size_);
    for (int rank = 0; rank < size_; ++rank)
      lowest[rank] = network_.host_of(rank) * network_.ranks_per_host;
    return lowest;
  }

 private:
  Network network_;
  int size_;
  Device& device_;
  bool is_free_;
  std::unique_ptr<Stream> beside_;
};

}  // namespace

std::unique_ptr<Communicator> stand_in_for(const Network& network, Device& device, bool is_free) {
  auto all = std::make_unique<StandIn>(network, network.ranks, device, is_free);
  all->set_ring_connector([network, &device, is_free](const Ring& ring) {
    return std::make_unique<StandIn>(network, ring.size(), device, is_free);
  });
  return all;
}

}  // namespace lockstep
