#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>

#include "comm/backend.h"

namespace gloo {
class Context;
}

namespace lockstep {

// A Gloo connection to every other rank. One thread uses it at a time.
class GlooMesh {
 public:
  struct Transfer {
    std::span<const std::byte> send;
    std::span<std::byte> receive;
  };

  GlooMesh(const CommunicatorOptions& options, IdExchange& exchange);

  // Runs transfers[r] with each other rank r, all at once; an empty span is left out. Throws a
  // RunError that names the rank if one is lost or silent, and on a stop request. After that the
  // connections are closed, which tells the other ranks.
  void transfer(std::span<const Transfer> transfers, const std::stop_token& stop);

 private:
  std::shared_ptr<gloo::Context> context_;
  std::chrono::milliseconds peer_timeout_;
};

}  // namespace lockstep
