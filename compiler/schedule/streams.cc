#include <algorithm>

#include "compiler/schedule/schedule.h"

namespace lockstep {
namespace {

constexpr int kFirstSideStream = Plan::kCommunicationStream + 1;

// Microseconds on a GPU, roughly: only the comparison between chains matters. A sort counts little,
// since it goes first on any stream.
double estimated_cost(const Task& task) {
  constexpr double kLaunch = 3;
  constexpr double kBytesPerMicrosecond = 2e6;
  constexpr double kProductsPerMicrosecond = 1e8;
  // The step stands still during an exchange of rows, so what leads to one is the most urgent.
  constexpr double kExchange = 1000;
  if (const auto* collective = std::get_if<Collective>(&task.work))
    return collective->kind == Collective::Kind::kAllToAll ? kExchange : kLaunch;
  const auto* spec = std::get_if<KernelSpec>(&task.work);
  if (!spec) return kLaunch;
  if (const auto* matmul = std::get_if<MatmulKernel>(&spec->body)) {
    const auto results = static_cast<double>(matmul->m * matmul->n);
    return kLaunch + results * static_cast<double>(matmul->k) / kProductsPerMicrosecond;
  }
  if (const auto* attention = std::get_if<AttentionKernel>(&spec->body)) {
    const int64_t products =
        spec->operands[AttentionKernel::kResult].elements * attention->list.spec.max_length;
    return kLaunch + static_cast<double>(products) / kProductsPerMicrosecond;
  }
  if (const auto* softmax = std::get_if<CandidateKernel>(&spec->body)) {
    const int64_t products = 2 * softmax->queries * softmax->keys * softmax->width;
    return kLaunch + static_cast<double>(products) / kProductsPerMicrosecond;
  }
  int64_t bytes = 0;
  if (const auto* loops = std::get_if<LoopsKernel>(&spec->body)) {
    for (const LoopGroup& group : loops->groups) {
      for (const Stage& stage : group.stages) bytes += element_count(stage.dims) * 8;
    }
  } else if (std::holds_alternative<UpdateRowsKernel>(spec->body)) {
    bytes = spec->operands[UpdateRowsKernel::kGradient].elements * 32;
  }
  return kLaunch + static_cast<double>(bytes) / kBytesPerMicrosecond;
}

std::vector<bool> longest_chain(const std::vector<Task>& tasks, const Dependencies& dependencies) {
  std::vector<double> finish(tasks.size());
  std::vector<int> held_up_by(tasks.size(), -1);
  for (size_t index = 0; index < tasks.size(); ++index) {
    for (int earlier : dependencies[index]) {
      if (finish[earlier] <= finish[index]) continue;
      finish[index] = finish[earlier];
      held_up_by[index] = earlier;
    }
    finish[index] += estimated_cost(tasks[index]);
  }
  std::vector<bool> on_chain(tasks.size());
  if (tasks.empty()) return on_chain;
  auto last = static_cast<int>(std::max_element(finish.begin(), finish.end()) - finish.begin());
  for (; last >= 0; last = held_up_by[last]) on_chain[last] = true;
  return on_chain;
}

// Prefers a stream whose last task precedes this one anyway, and else the least recently used.
size_t pick_side_stream(const std::vector<int>& latest, const Precedence& order, int task) {
  const auto followed = std::find_if(latest.begin(), latest.end(), [&](int before) {
    return before >= 0 && order.precedes(before, task);
  });
  const auto chosen =
      followed != latest.end() ? followed : std::min_element(latest.begin(), latest.end());
  return chosen - latest.begin();
}

}  // namespace

std::vector<int> assign_streams(const std::vector<Task>& tasks, const Dependencies& dependencies,
                                int side_streams) {
  const std::vector<bool> on_chain = longest_chain(tasks, dependencies);
  Precedence order;
  std::vector<int> latest(side_streams, -1);
  std::vector<int> streams(tasks.size(), Plan::kMainStream);
  for (int index = 0; index < std::ssize(tasks); ++index) {
    order.append(dependencies[index]);
    if (std::holds_alternative<Collective>(tasks[index].work)) {
      streams[index] = Plan::kCommunicationStream;
    } else if (!on_chain[index] && !tasks[index].is_deferred && side_streams > 0) {
      const size_t side = pick_side_stream(latest, order, index);
      latest[side] = index;
      streams[index] = kFirstSideStream + static_cast<int>(side);
    }
  }
  return streams;
}

}  // namespace lockstep
