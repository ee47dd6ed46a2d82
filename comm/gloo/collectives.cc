#include "comm/gloo/collectives.h"

#include <cstring>

#include "comm/gloo/combine.h"
#include "core/network.h"

namespace lockstep {
namespace {

using Transfer = GlooMesh::Transfer;

void copy(std::byte* to, const std::byte* from, size_t bytes) {
  if (to != from) std::memcpy(to, from, bytes);
}

std::byte* grow(std::vector<std::byte>& scratch, size_t bytes) {
  if (scratch.size() < bytes) scratch.resize(bytes);
  return scratch.data();
}

}  // namespace

GlooCollectives::GlooCollectives(const CommunicatorOptions& options, IdExchange& exchange)
    : rank_(options.rank),
      size_(options.size),
      mesh_(options, exchange),
      transfers_(size_),
      parts_(size_) {}

template <typename Byte>
std::span<Byte> GlooCollectives::share(Byte* tensor, const Call& call, int r) const {
  const auto start_of = [&](int i) { return call.count * i / size_ * size_of(call.dtype); };
  return {tensor + start_of(r), tensor + start_of(r + 1)};
}

template <typename TransferWith>
void GlooCollectives::round(TransferWith transfer_with, const std::stop_token& stop) {
  for (int r = 0; r < size_; ++r) transfers_[r] = r == rank_ ? Transfer{} : transfer_with(r);
  mesh_.transfer(transfers_, stop);
}

template <typename PartFor>
void GlooCollectives::combine_parts(PartFor part_for, std::byte* to, const Call& call,
                                    const std::stop_token& stop) {
  const std::span<const std::byte> own = part_for(rank_);
  std::byte* inbox = grow(inbox_, own.size() * (size_ - 1));
  parts_[rank_] = own.data();
  round(
      [&](int r) {
        std::byte* slot = inbox + own.size() * (r < rank_ ? r : r - 1);
        parts_[r] = slot;
        return Transfer{part_for(r), {slot, own.size()}, &parts_[r]};
      },
      stop);
  combine(parts_, to, std::ssize(own) / size_of(call.dtype), call.dtype, call.reduction);
}

void GlooCollectives::all_reduce(const Call& call, const std::stop_token& stop) {
  if (sums_in_one_round(static_cast<int64_t>(call.bytes()), size_)) {
    combine_parts([&](int) { return std::span(call.from, call.bytes()); }, call.to, call, stop);
    return;
  }
  const std::span<std::byte> own = share(call.to, call, rank_);
  combine_parts([&](int r) { return share(call.from, call, r); }, own.data(), call, stop);
  round([&](int r) { return Transfer{own, share(call.to, call, r)}; }, stop);
}

void GlooCollectives::reduce(const Call& call, const std::stop_token& stop) {
  const bool is_root = rank_ == call.root;
  const size_t bytes = share(call.from, call, rank_).size();
  std::byte* own = is_root ? share(call.to, call, rank_).data() : grow(own_share_, bytes);
  combine_parts([&](int r) { return share(call.from, call, r); }, own, call, stop);
  round(
      [&](int r) {
        if (is_root) return Transfer{.receive = share(call.to, call, r)};
        return r == call.root ? Transfer{.send = {own, bytes}} : Transfer{};
      },
      stop);
}

void GlooCollectives::broadcast(const Call& call, const std::stop_token& stop) {
  const bool is_root = rank_ == call.root;
  round(
      [&](int r) {
        if (is_root) return Transfer{.send = {call.from, call.bytes()}};
        return r == call.root ? Transfer{.receive = {call.to, call.bytes()}} : Transfer{};
      },
      stop);
  if (is_root) copy(call.to, call.from, call.bytes());
}

void GlooCollectives::all_gather(const Call& call, const std::stop_token& stop) {
  const size_t bytes = call.bytes();
  round([&](int r) { return Transfer{{call.from, bytes}, {call.to + r * bytes, bytes}}; }, stop);
  copy(call.to + rank_ * bytes, call.from, bytes);
}

void GlooCollectives::reduce_scatter(const Call& call, const std::stop_token& stop) {
  const size_t bytes = call.bytes();
  combine_parts([&](int r) { return std::span(call.from + r * bytes, bytes); }, call.to, call,
                stop);
}

void GlooCollectives::all_to_all(const Call& call, const std::stop_token& stop) {
  const size_t bytes = call.bytes();
  round(
      [&](int r) { return Transfer{{call.from + r * bytes, bytes}, {call.to + r * bytes, bytes}}; },
      stop);
  copy(call.to + rank_ * bytes, call.from + rank_ * bytes, bytes);
}

}  // namespace lockstep
