#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/collective.h"
#include "core/scalar_op.h"
#include "core/tensor_type.h"

namespace lockstep {

class Stream;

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

  // Throws RunError if a peer is known to be lost. Poll it while waiting for a stream.
  virtual void check() = 0;

  // Where the other ranks reach this one. The ranks of a host have the same.
  const std::string& address() const { return address_; }
  void set_address(std::string address) { address_ = std::move(address); }

  // Makes the communicator of a ring that lists its members.
  using RingConnector = std::function<std::unique_ptr<Communicator>(const Ring&)>;
  void set_ring_connector(RingConnector connector) { connector_ = std::move(connector); }
  // This communicator is ring 0 of all ranks. Another is connected on first use, which blocks until
  // all its members ask for it; so all ranks ask in the order of ids, and then of members.
  Communicator& ring(Ring ring);
  // check(), on every ring.
  void check_rings();

 private:
  std::string address_;
  RingConnector connector_;
  std::map<std::pair<int, std::vector<int>>, std::unique_ptr<Communicator>> rings_;
};

}  // namespace lockstep
