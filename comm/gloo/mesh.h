#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "comm/backend.h"
#include "comm/gloo/mailbox.h"

namespace gloo {
class Context;
}

namespace lockstep {

// A Gloo connection to every other rank. One thread uses it at a time.
//
// Between ranks on one host, large messages go through shared memory. The connection still carries
// word of each, so a lost or silent rank is noticed in the same way.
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

  // Settled at the first large transfer with that rank.
  bool shares_memory_with(int rank) const { return peers_[rank].mailbox.has_value(); }

 private:
  // What crosses a connection in one round. Tags must match, as Gloo aborts the process on a
  // message that is longer than expected; so a tag holds a size.
  struct Letters {
    Transfer bytes;
    uint64_t send_tag = 0;
    uint64_t receive_tag = 0;
  };

  struct Peer {
    Letters letters;
    bool invited = false;
    std::optional<Mailbox> mailbox;
    std::byte note{};
  };

  void open_mailboxes(std::span<const Transfer> transfers, const std::stop_token& stop);
  // Sends and receives every peer's letters, and clears them.
  void exchange_letters(const std::stop_token& stop);

  std::vector<Peer> peers_;
  std::shared_ptr<gloo::Context> context_;
  std::chrono::milliseconds peer_timeout_;
};

}  // namespace lockstep
