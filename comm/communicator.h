#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/collective.h"
#include "core/scalar_op.h"
#include "core/tensor_type.h"
#include "devices/device.h"

namespace lockstep {

struct Plan;

// Collectives over device memory, enqueued on a stream. All ranks make the same calls, with the
// same counts, in the same order. The order of every sum is fixed. Destroy captured work first.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // `from` may equal `to`, here and in reduce and broadcast.
  virtual void all_reduce(const void* from, void* to, int64_t count, DType dtype,
                          Reduction reduction, Stream& stream) = 0;
  // Only the root's `to` is written.
  virtual void reduce(const void* from, void* to, int64_t count, DType dtype, Reduction reduction,
                      int root, Stream& stream) = 0;
  virtual void broadcast(const void* from, void* to, int64_t bytes, int root, Stream& stream) = 0;
  // `to` gets every rank's `bytes`, in rank order.
  virtual void all_gather(const void* from, void* to, int64_t bytes, Stream& stream) = 0;
  // `from` holds size() * count elements; rank r gets the r-th `count` of the reduction.
  virtual void reduce_scatter(const void* from, void* to, int64_t count, DType dtype,
                              Reduction reduction, Stream& stream) = 0;
  // Both hold size() blocks of `bytes`; block r goes to rank r.
  virtual void all_to_all(const void* from, void* to, int64_t bytes, Stream& stream) = 0;

  // One of a step's collectives, which then binds and launches as a kernel does. It may wait for
  // the other ranks, so all compile theirs in one order. This must outlive the result.
  virtual std::unique_ptr<Kernel> compile(const Collective& collective);

  // Throws RunError if a peer is known to be lost. Poll it while waiting for a stream.
  virtual void check() = 0;

  // For each rank, the lowest rank on its host. Empty if only the ranks themselves can tell.
  virtual std::vector<int> hosts() const { return {}; }

  // Makes the communicator of a ring that lists its members.
  using RingConnector = std::function<std::unique_ptr<Communicator>(const Ring&)>;
  void set_ring_connector(RingConnector connector) { connector_ = std::move(connector); }
  // This communicator is ring 0 of all ranks. Another is connected on first use, which blocks until
  // all its members ask for it; so all ranks ask in the order of ids, and then of members.
  Communicator& ring(Ring ring);
  // Connects the plan's rings, and compiles its collectives. Other instructions get null.
  std::vector<std::unique_ptr<Kernel>> compile_collectives(const Plan& plan);
  // check(), on every ring.
  void check_rings();

 private:
  RingConnector connector_;
  std::map<std::pair<int, std::vector<int>>, std::unique_ptr<Communicator>> rings_;
};

}  // namespace lockstep
