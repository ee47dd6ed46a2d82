// How a job's programs run on its ranks: as written, or with Lockstep's collectives for theirs.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/import/paddle/rank_programs.h"
#include "compiler/ops/scope.h"

namespace lockstep {

struct FleetRole {
  // The program's loss is one of this many that are averaged, and now covers all their rows.
  int joined_ranks = 1;

  // The rest is for a program that runs as written. This ring holds all ranks.
  std::optional<Ring> world;
  ops::Rings rings;
  // Persistable variables that no lower rank holds, and those that only other ranks hold.
  std::set<std::string> owned;
  std::set<std::string> foreign;
};

struct FleetMember {
  RankProgram program;
  FleetRole role;
};

// `ranks` is 0 outside a run; the result is then rank 0's, holding all parameters.
FleetMember join_fleet(const Paddle& options, std::vector<RankProgram> programs, int rank,
                       int ranks);

}  // namespace lockstep
