// Calls to a coordinator. gRPC stays behind this header because it is slow to compile.
#pragma once

#include <memory>
#include <string>

#include "base/deadline.h"
#include "proto/control.pb.h"
#include "rpc/endpoint.h"

namespace lockstep {

// A worker's stream. One thread may read while another writes, and any may cancel.
class WorkerStream {
 public:
  virtual ~WorkerStream() = default;
  // Both block, and give false once the stream has ended.
  virtual bool write(const control::WorkerReport& report) = 0;
  virtual bool read(control::Orders& orders) = 0;
  virtual void cancel() = 0;
  // After the last read and write: throws the reason why it ended.
  [[noreturn]] virtual void finish() = 0;
};

// Connects at the first call, and again after an UnreachableError. A call makes a few tries at
// connecting, but is sent at most once. A refusal throws InputError or RunError. One thread at a
// time.
class Client {
 public:
  explicit Client(EndpointSource source);
  ~Client();

  // Connects, if need be.
  const Route& route();

  // The stream must not outlive the client.
  std::unique_ptr<WorkerStream> attach();
  control::RelayReply relay(const control::RelayRequest& request, Deadline deadline);
  control::JobStatus submit(const control::Submission& submission, Deadline deadline);
  control::ClusterStatus status(const control::StatusRequest& request, Deadline deadline);
  control::JobStatus checkpoint(int64_t job_id);
  control::JobStatus stop(int64_t job_id, bool cancel, Deadline deadline);

 private:
  struct Connection;

  template <typename Reply, typename Method, typename Request>
  Reply call(Method method, const Request& request, Deadline deadline);

  EndpointSource source_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace lockstep
