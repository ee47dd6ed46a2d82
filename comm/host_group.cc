#include "comm/host_group.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/address.h"
#include "base/checksum.h"

namespace lockstep {

void wait_for(Event& event, Communicator* communicator, Deadline deadline, std::string_view what) {
  constexpr std::chrono::milliseconds kCheckInterval(50);
  while (!event.wait_until(std::min(deadline, after(kCheckInterval)))) {
    if (communicator != nullptr) communicator->check_rings();
    if (Clock::now() >= deadline) throw RunError("timed out waiting for {}", what);
  }
}

void HostGroup::exchange(std::span<std::byte> bytes,
                         const std::function<void(std::byte*, Stream&)>& collective) const {
  if (bytes.empty()) return;
  // A copy to pageable memory would block the host, and so outlast the deadline.
  const Buffer pinned = device_->allocate_pinned(std::ssize(bytes));
  const Buffer buffer = device_->allocate(std::ssize(bytes));
  const auto done = device_->create_event();
  const auto stream = device_->create_stream("hosts", StreamPriority::kNormal);
  std::ranges::copy(bytes, pinned.get());
  stream->copy(buffer.get(), pinned.get(), std::ssize(bytes));
  collective(buffer.get(), *stream);
  stream->copy(pinned.get(), buffer.get(), std::ssize(bytes));
  stream->record(*done);
  wait_for(*done, communicator_, after(patience_), "the other ranks");
  std::copy_n(pinned.get(), bytes.size(), bytes.begin());
}

std::vector<std::string> HostGroup::gather_bytes(const std::string& own, bool same_lengths) const {
  if (communicator_ == nullptr) return {own};
  const auto lengths = same_lengths ? std::vector(size(), own.size()) : gather(own.size());
  const size_t block = std::ranges::max(lengths);
  if (block * size() > 2 * std::reduce(lengths.begin(), lengths.end()))
    return gather_uneven(own, lengths);
  // Every rank's block, and then this rank's once more, to be sent from there.
  std::string blocks(block * (size() + 1), '\0');
  own.copy(blocks.data() + block * size(), own.size());
  exchange(std::as_writable_bytes(std::span(blocks)), [&](std::byte* buffer, Stream& stream) {
    communicator_->all_gather(buffer + block * size(), buffer, static_cast<int64_t>(block), stream);
  });
  std::vector<std::string> all;
  for (const size_t length : lengths) all.push_back(blocks.substr(all.size() * block, length));
  return all;
}

// An all-gather would make every message as long as the longest. So each rank puts its own among
// zeros, and the sum has them all.
std::vector<std::string> HostGroup::gather_uneven(const std::string& own,
                                                  const std::vector<size_t>& lengths) const {
  std::vector<size_t> starts(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
  std::vector<uint32_t> words(starts.back() / sizeof(uint32_t) + 1);
  char* joined = reinterpret_cast<char*>(words.data());
  own.copy(joined + starts[rank()], own.size());
  exchange(std::as_writable_bytes(std::span(words)), [&](std::byte* buffer, Stream& stream) {
    communicator_->all_reduce(buffer, buffer, std::ssize(words), DType::kU32, Reduction::kSum,
                              stream);
  });
  std::vector<std::string> all;
  all.reserve(lengths.size());
  for (const size_t length : lengths) all.emplace_back(joined + starts[all.size()], length);
  return all;
}

std::string HostGroup::broadcast_bytes(std::string bytes) const {
  if (communicator_ == nullptr) return bytes;
  bytes.resize(gather(bytes.size()).front());
  exchange(std::as_writable_bytes(std::span(bytes)), [&](std::byte* buffer, Stream& stream) {
    communicator_->broadcast(buffer, buffer, std::ssize(bytes), 0, stream);
  });
  return bytes;
}

std::vector<int64_t> HostGroup::sums(const std::vector<int64_t>& own) const {
  std::vector<int64_t> totals = own;
  if (communicator_ == nullptr) return totals;
  exchange(std::as_writable_bytes(std::span(totals)), [&](std::byte* buffer, Stream& stream) {
    communicator_->all_reduce(buffer, buffer, std::ssize(totals), DType::kI64, Reduction::kSum,
                              stream);
  });
  return totals;
}

std::vector<int> HostGroup::hosts() const {
  std::vector<int> lowest = communicator_ ? communicator_->hosts() : std::vector{0};
  if (!lowest.empty()) return lowest;
  std::map<uint64_t, int> first_of;
  // A host may have several addresses, and two hosts may have one name.
  for (const uint64_t host : gather(hash_of(host_name() + ' ' + boot_id()))) {
    lowest.push_back(first_of.try_emplace(host, lowest.size()).first->second);
  }
  return lowest;
}

}  // namespace lockstep
