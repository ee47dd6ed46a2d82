#pragma once

#include <memory>

#include "core/address.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace lockstep {

class Coordinator;

// Serves the coordinator's status to Prometheus, at /metrics, without a token.
class MetricsExporter {
 public:
  // Throws InputError if it cannot listen.
  MetricsExporter(Coordinator& coordinator, const HostPort& address);
  ~MetricsExporter();

 private:
  std::shared_ptr<prometheus::Collectable> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace lockstep
