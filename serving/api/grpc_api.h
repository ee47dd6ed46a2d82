#pragma once

#include <memory>

#include "base/address.h"
#include "server/certificate.h"

namespace lockstep {

class ModelService;

// The Open Inference Protocol over gRPC, on threads of its own. Its destructor finishes the calls
// that have begun.
class GrpcApi {
 public:
  // Throws InputError if it cannot listen.
  GrpcApi(ModelService& service, HostPort address, const Certificate& certificate);
  ~GrpcApi();

  const HostPort& address() const { return address_; }
  // Has the standard health service say whether a model is loaded now. For one thread.
  void update_health();

 private:
  struct Parts;
  HostPort address_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lockstep
