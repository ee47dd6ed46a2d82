// Which of the free workers a job gets.
#pragma once

#include <string>
#include <vector>

#include "proto/control.pb.h"

namespace lockstep {

using Workers = std::vector<const control::WorkerReport*>;

struct RankRange {
  int least = 1;
  int wanted = 1;
};

RankRange rank_range(const control::JobRecord& job);

// "cuda" for "cuda:1".
std::string device_kind(const control::WorkerReport& worker);

// The ranks of a job need one version of Lockstep and one kind of device.
bool can_train_together(const control::WorkerReport& a, const control::WorkerReport& b);

// As many workers as the job wants, or as there are, that can train together. GPUs win a tie.
Workers choose_workers(const control::JobRecord& job, const Workers& free);

// One line a worker, with its version and device, for the first few of each kind.
std::string list_workers(const Workers& workers);

}  // namespace lockstep
