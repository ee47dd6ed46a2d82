#include "comm/communicator.h"

#include <numeric>

#include "base/error.h"
#include "core/plan.h"

namespace lockstep {
namespace {

class CollectiveKernel final : public Kernel {
 public:
  CollectiveKernel(Communicator& group, Collective collective)
      : group_(group), collective_(std::move(collective)) {}

  Launch bind(std::span<std::byte* const> operands) override {
    return [this, from = operands.front(), to = operands.back()](Stream& stream) {
      enqueue(from, to, stream);
    };
  }

 private:
  void enqueue(const std::byte* from, std::byte* to, Stream& stream) const {
    const auto& [kind, dtype, count, reduction, root, ring] = collective_;
    const int64_t bytes = count * size_of(dtype);
    using enum Collective::Kind;
    switch (kind) {
      case kAllReduce: return group_.all_reduce(from, to, count, dtype, reduction, stream);
      case kAllGather: return group_.all_gather(from, to, bytes, stream);
      case kReduce: return group_.reduce(from, to, count, dtype, reduction, root, stream);
      case kBroadcast: return group_.broadcast(from, to, bytes, root, stream);
      case kAllToAll: return group_.all_to_all(from, to, bytes, stream);
      case kReduceScatter: return group_.reduce_scatter(from, to, count, dtype, reduction, stream);
    }
  }

  Communicator& group_;
  Collective collective_;
};

}  // namespace

std::unique_ptr<Kernel> Communicator::compile(const Collective& collective) {
  return std::make_unique<CollectiveKernel>(*this, collective);
}

std::vector<std::unique_ptr<Kernel>> Communicator::compile_collectives(const Plan& plan) {
  std::multimap<std::pair<int, std::vector<int>>, size_t> by_ring;
  for (size_t index = 0; index < plan.instructions.size(); ++index) {
    const auto* collective = std::get_if<Collective>(&plan.instructions[index].work);
    if (collective) by_ring.insert({{collective->ring.id, collective->ring.members}, index});
  }
  std::vector<std::unique_ptr<Kernel>> kernels(plan.instructions.size());
  for (const auto& [key, index] : by_ring) {
    kernels[index] =
        ring({key.first, key.second}).compile(std::get<Collective>(plan.instructions[index].work));
  }
  return kernels;
}

Communicator& Communicator::ring(Ring ring) {
  std::vector<int> all(size());
  std::iota(all.begin(), all.end(), 0);
  if (ring.members.empty()) ring.members = all;
  if (ring.id == 0 && ring.members == all) return *this;
  ring.rank = rank();
  const std::pair key(ring.id, ring.members);
  if (!rings_.contains(key)) {
    expect(connector_ != nullptr, "a communicator with rings can connect them");
    rings_.emplace(key, connector_(ring));
  }
  return *rings_.at(key);
}

void Communicator::check_rings() {
  check();
  for (const auto& [key, ring] : rings_) ring->check();
}

}  // namespace lockstep
