#pragma once

#include <cstdint>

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
};

}  // namespace lockstep
