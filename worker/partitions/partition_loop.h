// A job that follows a folder of dated partitions.
#pragma once

namespace lockstep {

class Job;
class State;
class TrainingRun;
struct RankContext;
struct Report;

// All ranks call it. It waits for each partition, evaluates on it, trains on it and publishes the
// model. It returns after `partitions.last`, with the report's rows and partitions filled in.
void follow_partitions(const Job& job, const RankContext& context, State& state,
                       TrainingRun& training, Report& report);

}  // namespace lockstep
