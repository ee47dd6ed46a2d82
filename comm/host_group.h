// Messages between the hosts of a job's ranks, for the time between steps.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/deadline.h"
#include "base/error.h"
#include "comm/communicator.h"
#include "devices/device.h"

namespace lockstep {

// Waits for an event that may follow collectives. Throws RunError when a peer is lost, or at the
// deadline, saying that it was waiting for `what`. The communicator may be null.
void wait_for(Event& event, Communicator* communicator, Deadline deadline, std::string_view what);

// All ranks make the same calls, with no step in flight, and each call waits for all of them. A
// message is a protobuf message, a plain value, or a string or vector of plain values.
class HostGroup {
 public:
  // With a null communicator there is one rank. By default a call waits long enough for rank 0 to
  // write a large model; in a run, the stall watchdog is the closer limit.
  explicit HostGroup(Device& device, Communicator* communicator = nullptr,
                     Clock::duration patience = std::chrono::hours(1))
      : device_(&device), communicator_(communicator), patience_(patience) {}

  Device& device() const { return *device_; }
  Communicator* communicator() const { return communicator_; }
  int rank() const { return communicator_ ? communicator_->rank() : 0; }
  int size() const { return communicator_ ? communicator_->size() : 1; }
  // Rank 0 writes the results, and speaks for the job.
  bool leads() const { return rank() == 0; }

  void barrier() const { gather(char{}); }

  // Every rank's message, in rank order.
  template <typename Message>
  std::vector<Message> gather(const Message& own) const {
    std::vector<Message> all;
    for (const std::string& bytes : gather_bytes(encode(own), is_plain<Message>)) {
      all.push_back(decode<Message>(bytes));
    }
    return all;
  }

  // Rank 0's message. Those of the others are not sent.
  template <typename Message>
  Message broadcast(const Message& own) const {
    return decode<Message>(broadcast_bytes(leads() ? encode(own) : ""));
  }

  int64_t sum(int64_t own) const { return sums({own}).front(); }
  std::vector<int64_t> sums(const std::vector<int64_t>& own) const;
  int64_t most(int64_t own) const { return std::ranges::max(gather(own)); }
  int64_t least(int64_t own) const { return std::ranges::min(gather(own)); }
  // For each rank, the lowest rank on its host.
  std::vector<int> hosts() const;
  int64_t ranks_on_host() const {
    const std::vector<int> all = hosts();
    return std::ranges::count(all, all[rank()]);
  }

  // Uploads `bytes`, lets `collective` work on them in place, and downloads them again.
  void exchange(std::span<std::byte> bytes,
                const std::function<void(std::byte* buffer, Stream&)>& collective) const;

 private:
  template <typename Message>
  static constexpr bool is_plain = std::is_trivially_copyable_v<Message>;

  template <typename Message>
  static std::string encode(const Message& message) {
    if constexpr (is_plain<Message>) {
      return {reinterpret_cast<const char*>(&message), sizeof message};
    } else if constexpr (requires { message.SerializeAsString(); }) {
      return message.SerializeAsString();
    } else {
      static_assert(is_plain<typename Message::value_type>);
      return {reinterpret_cast<const char*>(message.data()), std::span(message).size_bytes()};
    }
  }

  template <typename Message>
  static Message decode(const std::string& bytes) {
    Message message{};
    if constexpr (is_plain<Message>) {
      bytes.copy(reinterpret_cast<char*>(&message), sizeof message);
    } else if constexpr (requires { message.SerializeAsString(); }) {
      expect(message.ParseFromString(bytes), "a message between ranks parses");
    } else {
      message.resize(bytes.size() / sizeof message[0]);
      bytes.copy(reinterpret_cast<char*>(message.data()), bytes.size());
    }
    return message;
  }

  std::vector<std::string> gather_bytes(const std::string& own, bool same_lengths) const;
  std::vector<std::string> gather_uneven(const std::string& own,
                                         const std::vector<size_t>& lengths) const;
  std::string broadcast_bytes(std::string bytes) const;

  Device* device_;
  Communicator* communicator_;
  Clock::duration patience_;
};

}  // namespace lockstep
