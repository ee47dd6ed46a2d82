#include "comm/gloo/mesh.h"

#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace lockstep {
namespace {

class ExchangeStore final : public gloo::rendezvous::Store {
 public:
  ExchangeStore(IdExchange& exchange, int ranks, Deadline deadline)
      : exchange_(exchange), ranks_(ranks), deadline_(deadline) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    exchange_.publish("gloo/" + key, {data.begin(), data.end()}, deadline_);
  }

  // Each key ends in a rank's number, and every rank sets its own before it gets another's.
  std::vector<char> get(const std::string& key) override {
    const size_t number = key.find_last_not_of("0123456789") + 1;
    const auto [entry, is_new] = fetched_.try_emplace(key.substr(0, number));
    if (is_new) entry->second = exchange_.fetch_all("gloo/" + entry->first, ranks_, deadline_);
    const std::string& id = entry->second.at(std::stoi(key.substr(number)));
    return {id.begin(), id.end()};
  }

  // Gloo follows every wait with a get, which blocks.
  void wait(const std::vector<std::string>& /*keys*/) override {}
  using Store::wait;

 private:
  IdExchange& exchange_;
  int ranks_;
  Deadline deadline_;
  std::map<std::string, std::vector<std::string>> fetched_;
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

  // The size is the tag, since Gloo aborts the process on a message that is longer than expected.
  void post() const {
    incoming ? buffer->recv(peer, buffer->size) : buffer->send(peer, buffer->size);
  }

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

// Ranks that send nothing larger are not worth a mailbox.
bool is_large(const GlooMesh::Transfer& transfer) { return longer_of(transfer) >= 16 << 10; }

template <typename Byte>
std::span<Byte> turn_of(std::span<Byte> bytes, size_t done) {
  bytes = bytes.subspan(std::min(done, bytes.size()));
  return bytes.first(std::min(Mailbox::kTurnBytes, bytes.size()));
}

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
    connect_full_mesh(
        *context,
        std::make_shared<ExchangeStore>(exchange, options.size, after(options.connect_timeout)),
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
  size_t longest = 1;
  for (size_t done = 0; done < longest; done += Mailbox::kTurnBytes) {
    const auto has_turn = [&](int r) {
      return peers_[r].mailbox && done < longer_of(transfers[r]);
    };
    for (int r = 0; r < std::ssize(peers_); ++r) {
      if (!has_turn(r)) continue;
      longest = std::max(longest, longer_of(transfers[r]));
      peers_[r].mailbox->write(turn_of(transfers[r].send, done));
    }
    if (done == 0) use_connections(transfers, stop);
    for (int r = 0; r < std::ssize(peers_); ++r) {
      if (!has_turn(r)) continue;
      try {
        const std::span<std::byte> to = turn_of(transfers[r].receive, done);
        const std::byte* from = peers_[r].mailbox->read(to.size(), after(peer_timeout_), stop);
        if (transfers[r].in_place && longer_of(transfers[r]) <= Mailbox::kTurnBytes) {
          *transfers[r].in_place = from;
        } else {
          std::copy_n(from, to.size(), to.data());
        }
      } catch (const RunError& error) {
        lose(r, error);
      }
    }
  }
}

void GlooMesh::open_mailboxes(std::span<const Transfer> transfers, const std::stop_token& stop) {
  struct Answer {
    Mailbox::Invitation invitation;
    uint64_t accepted = 0;
  };
  struct Meeting {
    Mailbox mailbox;
    Answer own;
    Answer theirs;
  };
  std::map<size_t, Meeting> meetings;
  for (size_t r = 0; r < peers_.size(); ++r) {
    if (is_large(transfers[r]) && !std::exchange(peers_[r].invited, true)) meetings.try_emplace(r);
  }
  if (meetings.empty()) return;
  std::vector<Transfer> answers(peers_.size());
  for (auto& [r, meeting] : meetings) {
    meeting.own.invitation = meeting.mailbox.invitation();
    answers[r] = {std::as_bytes(std::span(&meeting.own, 1)),
                  std::as_writable_bytes(std::span(&meeting.theirs, 1))};
  }
  use_connections(answers, stop);
  for (auto& [r, meeting] : meetings) {
    meeting.own.accepted = meeting.mailbox.accept(meeting.theirs.invitation) ? 1 : 0;
  }
  use_connections(answers, stop);
  for (auto& [r, meeting] : meetings) {
    if (meeting.own.accepted == 0 || meeting.theirs.accepted == 0) continue;
    peers_[r].mailbox = std::move(meeting.mailbox);
  }
}

void GlooMesh::use_connections(std::span<const Transfer> transfers, const std::stop_token& stop) {
  std::vector<Message> messages;
  const auto add = [&](int peer, bool incoming, std::span<const std::byte> bytes) {
    if (bytes.empty() || peers_[peer].mailbox) return;
    void* data = const_cast<std::byte*>(bytes.data());
    messages.push_back({peer, incoming, context_->createUnboundBuffer(data, bytes.size())});
  };
  // Each rank starts with its successor, so that they do not all write to rank 0 first.
  for (int distance = 1; distance < context_->size; ++distance) {
    const int peer = (context_->rank + distance) % context_->size;
    add(peer, true, transfers[peer].receive);
    add(peer, false, transfers[peer].send);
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
    messages.clear();
    lose(peer, error);
  }
}

void GlooMesh::lose(int peer, const std::exception& error) {
  const int rank = context_->rank;
  context_.reset();
  for (Peer& other : peers_) other.mailbox.reset();
  throw RunError("rank {} lost rank {}: {}", rank, peer, reason_of(error));
}

}  // namespace lockstep
