#include "server/worker_choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>

#include "base/message.h"

namespace lockstep {

RankRange rank_range(const control::JobRecord& job) {
  int fixed = job.submission().ranks();
  if (fixed == 0 && job.min_ranks() == 0) fixed = job.first_ranks();
  const int most = job.max_ranks() > 0 ? job.max_ranks() : std::numeric_limits<int>::max();
  const int wanted = fixed > 0 ? fixed : most;
  return {job.min_ranks() > 0 ? std::min(job.min_ranks(), wanted) : std::max(fixed, 1), wanted};
}

std::string device_kind(const control::WorkerReport& worker) {
  return worker.device().substr(0, worker.device().find(':'));
}

bool can_train_together(const control::WorkerReport& a, const control::WorkerReport& b) {
  return a.version() == b.version() && device_kind(a) == device_kind(b);
}

Workers choose_workers(const control::JobRecord& job, const Workers& free) {
  const auto wanted = static_cast<size_t>(rank_range(job).wanted);
  std::map<std::pair<std::string, std::string>, Workers> alike;
  for (const control::WorkerReport* worker : free) {
    const std::string kind = device_kind(*worker);
    if (!job.device_kind().empty() && kind != job.device_kind()) continue;
    Workers& group = alike[{kind, worker->version()}];
    if (group.size() < wanted) group.push_back(worker);
  }
  Workers best;
  // "cuda" sorts after "cpu".
  for (const auto& [key, group] : alike) {
    if (group.size() >= best.size()) best = group;
  }
  return best;
}

std::string list_workers(const Workers& workers) {
  constexpr int kListedOfAKind = 8;
  std::map<std::pair<std::string, std::string>, int> seen;
  std::string lines;
  int left_out = 0;
  for (const control::WorkerReport* worker : workers) {
    if (++seen[{device_kind(*worker), worker->version()}] > kListedOfAKind) {
      ++left_out;
      continue;
    }
    lines += format_message("\n  {} (pid {}): Lockstep {} on {}", worker->host(), worker->pid(),
                            worker->version(), worker->device());
  }
  return left_out == 0 ? lines : fmt::format("{}\n  and {} more like these", lines, left_out);
}

}  // namespace lockstep
