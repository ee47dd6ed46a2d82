#include "comm/gloo/mesh.h"

#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"

namespace lockstep {
namespace {

class ExchangeStore final : public gloo::rendezvous::Store {
 public:
  ExchangeStore(IdExchange& exchange, Deadline deadline)
      : exchange_(exchange), deadline_(deadline) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    exchange_.publish("gloo/" + key, {data.begin(), data.end()}, deadline_);
  }

  std::vector<char> get(const std::string& key) override {
    const std::string id = exchange_.fetch("gloo/" + key, deadline_);
    return {id.begin(), id.end()};
  }

  // Gloo follows every wait with a get, which blocks.
  void wait(const std::vector<std::string>& /*keys*/) override {}
  using Store::wait;

 private:
  IdExchange& exchange_;
  Deadline deadline_;
};

// Gloo took the store by reference until April 2025, and by shared pointer since.
template <typename Context>
void connect_full_mesh(Context& context, const std::shared_ptr<gloo::rendezvous::Store>& store,
                       std::shared_ptr<gloo::transport::Device>& transport) {
  if constexpr (requires { context.connectFullMesh(store, transport); }) {
    context.connectFullMesh(store, transport);
  } else {
    context.connectFullMesh(*store, transport);
  }
}

// Gloo's I/O thread spins on a lock. If it preempts the holder, as it may when cores are short, it
// spins for a whole time slice. A SCHED_BATCH thread preempts nobody, and the policy is inherited.
std::shared_ptr<gloo::transport::Device> start_transport(const std::string& address) {
  const auto start = [&] {
    const sched_param no_priority{};
    sched_setscheduler(0, SCHED_BATCH, &no_priority);
    gloo::transport::tcp::attr attributes;
    attributes.hostname = address;
    return gloo::transport::tcp::CreateDevice(attributes);
  };
  return std::async(std::launch::async, start).get();
}

// Drops the "[file:line] " that Gloo puts first.
std::string_view reason_of(const std::exception& error) {
  const std::string_view what = error.what();
  const size_t end = what.find("] ");
  return what.starts_with('[') && end != std::string_view::npos ? what.substr(end + 2) : what;
}

struct Message {
  int peer;
  bool incoming;
  std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
  uint64_t tag;

  void post() const { incoming ? buffer->recv(peer, tag) : buffer->send(peer, tag); }

  bool wait(std::chrono::milliseconds timeout, const std::stop_token& stop) const {
    const std::stop_callback wake(
        stop, [&] { incoming ? buffer->abortWaitRecv() : buffer->abortWaitSend(); });
    return incoming ? buffer->waitRecv(timeout) : buffer->waitSend(timeout);
  }
};

// Both ranks of a pair give the same answer.
size_t longer_of(const GlooMesh::Transfer& transfer) {
  return std::max(transfer.send.size(), transfer.receive.size());
}

// A smaller message costs no more than word of it would.
bool is_large(const GlooMesh::Transfer& transfer) { return longer_of(transfer) >= 16 << 10; }

template <typename Byte>
std::span<Byte> turn_of(std::span<Byte> bytes, size_t done) {
  bytes = bytes.subspan(std::min(done, bytes.size()));
  return bytes.first(std::min(Mailbox::kTurnBytes, bytes.size()));
}

// Sets the tags of notes and invitations apart from those of messages.
constexpr uint64_t kNoteTag = uint64_t{1} << 62;

}  // namespace

GlooMesh::GlooMesh(const CommunicatorOptions& options, IdExchange& exchange)
    : peers_(options.size), peer_timeout_(options.peer_timeout) {
  // Gloo writes to its sockets without MSG_NOSIGNAL, so a peer's death would kill this rank too.
  std::signal(SIGPIPE, SIG_IGN);
  try {
    auto transport = start_transport(options.address);
    auto context = std::make_shared<gloo::rendezvous::Context>(options.rank, options.size);
    // Gloo waits five times its timeout for a peer to connect.
    context->setTimeout(options.connect_timeout / 5 + std::chrono::milliseconds(1));
    connect_full_mesh(*context,
                      std::make_shared<ExchangeStore>(exchange, after(options.connect_timeout)),
                      transport);
    context_ = std::move(context);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw RunError("rank {} at {} cannot connect to the other ranks: {}", options.rank,
                   options.address, reason_of(error));
  }
}

void GlooMesh::transfer(std::span<const Transfer> transfers, const std::stop_token& stop) {
  expect(context_ != nullptr, "a mesh is not used after it failed");
  open_mailboxes(transfers, stop);
  size_t longest_shared = 1;
  for (size_t done = 0; done < longest_shared; done += Mailbox::kTurnBytes) {
    const auto has_turn = [&](size_t r) {
      return peers_[r].mailbox && is_large(transfers[r]) && done < longer_of(transfers[r]);
    };
    for (size_t r = 0; r < peers_.size(); ++r) {
      static constexpr std::byte kNote{};
      const auto& [send, receive] = transfers[r];
      Peer& peer = peers_[r];
      if (has_turn(r)) {
        longest_shared = std::max(longest_shared, longer_of(transfers[r]));
        peer.mailbox->write(turn_of(send, done));
        peer.letters = {{{&kNote, 1}, {&peer.note, 1}},
                        kNoteTag + 1 + send.size(),
                        kNoteTag + 1 + receive.size()};
      } else if (done == 0) {
        peer.letters = {transfers[r], send.size(), receive.size()};
      }
    }
    exchange_letters(stop);
    for (size_t r = 0; r < peers_.size(); ++r) {
      if (has_turn(r)) peers_[r].mailbox->read(turn_of(transfers[r].receive, done));
    }
  }
}

void GlooMesh::open_mailboxes(std::span<const Transfer> transfers, const std::stop_token& stop) {
  struct Answer {
    Mailbox::Invitation invitation;
    uint64_t accepted = 0;
  };
  struct Meeting {
    Peer& peer;
    Answer own;
    Answer theirs;
  };
  std::vector<Meeting> meetings;
  for (size_t r = 0; r < peers_.size(); ++r) {
    if (!is_large(transfers[r]) || std::exchange(peers_[r].invited, true)) continue;
    meetings.push_back({peers_[r], {peers_[r].mailbox.emplace().invitation()}});
  }
  if (meetings.empty()) return;
  const auto confer = [&] {
    for (auto& [peer, own, theirs] : meetings) {
      peer.letters = {
          {std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(&theirs, 1))},
          kNoteTag,
          kNoteTag};
    }
    exchange_letters(stop);
  };
  confer();
  for (auto& [peer, own, theirs] : meetings)
    own.accepted = peer.mailbox->accept(theirs.invitation) ? 1 : 0;
  confer();
  for (auto& [peer, own, theirs] : meetings) {
    peer.mailbox->withdraw_invitation();
    if (own.accepted == 0 || theirs.accepted == 0) peer.mailbox.reset();
  }
}

void GlooMesh::exchange_letters(const std::stop_token& stop) {
  std::vector<Message> messages;
  const auto add = [&](int peer, bool incoming, std::span<const std::byte> bytes, uint64_t tag) {
    if (bytes.empty()) return;
    void* data = const_cast<std::byte*>(bytes.data());
    messages.push_back({peer, incoming, context_->createUnboundBuffer(data, bytes.size()), tag});
  };
  // Each rank starts with its successor, so that they do not all write to rank 0 first.
  for (int distance = 1; distance < context_->size; ++distance) {
    const int peer = (context_->rank + distance) % context_->size;
    const Letters letters = std::exchange(peers_[peer].letters, {});
    add(peer, true, letters.bytes.receive, letters.receive_tag);
    add(peer, false, letters.bytes.send, letters.send_tag);
  }

  int peer = 0;
  try {
    for (const Message& message : messages) {
      peer = message.peer;
      message.post();
    }
    for (const Message& message : messages) {
      peer = message.peer;
      if (!message.wait(peer_timeout_, stop)) throw RunError("the wait was cancelled");
    }
  } catch (const std::exception& error) {
    const int rank = context_->rank;
    messages.clear();
    context_.reset();
    throw RunError("rank {} lost rank {}: {}", rank, peer, reason_of(error));
  }
}

}  // namespace lockstep
