// From a resolved job to what the compiler, the executor and the feed need.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/feed/feed.h"
#include "frontends/import.h"
#include "proto/job.pb.h"
#include "runtime/step_loop.h"

namespace lockstep {

struct CurrentCatalogue;

// Which rank this is, and on what kind of device.
struct RankInfo {
  static RankInfo of(const HostGroup& group) {
    return {group.device().kind(), group.rank(), group.size()};
  }

  DeviceKind device = DeviceKind::kCpu;
  int rank = 0;
  int ranks = 1;
};

// Reads a job's settings and its program, once. The job must outlive it.
class JobSetup {
 public:
  // For a rank of a run.
  JobSetup(const Job& job, const RankInfo& rank) : JobSetup(job, rank, rank.ranks) {}
  // For a process that holds the whole model.
  JobSetup(const Job& job, DeviceKind device) : JobSetup(job, {device}, 0) {}

  // With the program that Program::up_to_layer gives.
  JobSetup up_to_layer(const std::string& name) const;
  // The same, up to the users' vectors. Throws InputError unless the model ranks a catalogue.
  JobSetup for_users() const;

  const Job& job() const { return job_; }
  const RankInfo& rank() const { return rank_; }
  const TrainerSettings& settings() const { return settings_; }
  const Program& program() const { return *program_; }
  // Of a program that has a Retrieval: the job's data.items, read at the first call.
  const std::shared_ptr<CurrentCatalogue>& catalogue() const;
  // From that catalogue as it is now, unless training draws no items.
  std::optional<Draws> draws() const;

  // What will not work as the job's author expects.
  std::vector<std::string> warnings() const { return import_warnings(job_, settings_); }

  // Divides a host's cores among its ranks, for their feeds and a CPU's kernels. Returns the number
  // of threads for the latter. All ranks call it.
  int share_cores(const HostGroup& group);
  // Evaluating and predicting run in FP32, over every row.
  StepLoopOptions step_loop_options(Mode mode) const;
  // Only training shuffles, and has epochs. To keep the input's order when predicting, one lane on
  // rank 0 reads it all; the other ranks run empty batches, in which they still serve their shards.
  FeedOptions feed_options(Mode mode, Device& device) const;

 private:
  JobSetup(const Job& job, const RankInfo& rank, int program_ranks);

  // The job's thread_num on its only CPU rank, and otherwise 1.
  int hogwild_threads() const;
  HogwildOptions hogwild_options() const;

  const Job& job_;
  RankInfo rank_;
  TrainerSettings settings_;
  int parsing_threads_ = 0;
  std::shared_ptr<const Program> program_;
  mutable std::shared_ptr<CurrentCatalogue> catalogue_;
};

KeyPolicy key_policy(const Job& job);

}  // namespace lockstep
