#include "compiler/import/paddle/fleet.h"

#include <algorithm>
#include <numeric>

#include "compiler/import/paddle/data_parallel.h"
#include "compiler/import/paddle/rings.h"
#include "compiler/import/paddle/shared_variables.h"
#include "compiler/ops/op_def.h"
#include "core/error.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

using ops::SourceOp;

// A startup program's sums of temporaries are barriers.
void drop_setup(RankProgram& program) {
  const auto sets_up = [](const SourceOp& op) {
    return std::ranges::count(ring_setup_op_types(), op.type) > 0;
  };
  std::erase_if(program.main.ops, sets_up);
  std::erase_if(program.startup.ops, [&](const SourceOp& op) {
    const ops::Variable* written = program.main.find(op.output("Out"));
    return sets_up(op) ||
           (op.type == "c_allreduce_sum" && (written == nullptr || !written->persistable));
  });
}

bool has_collectives(const RankProgram& program) {
  return std::ranges::any_of(program.main.ops, ops::is_collective);
}

// c_comm_init_all does not say how many ranks there are, but the loss's gradient may.
int fleet_size(const std::vector<RankProgram>& programs) {
  const int written = written_ranks(programs);
  return written == 0 && has_collectives(programs[0]) ? ranks_by_gradient(programs[0].main)
                                                      : written;
}

// Why the programs' collectives cannot be replaced; "" if they can.
std::string obstacle_to_replacing(const std::vector<RankProgram>& programs) {
  if (programs.size() > 1) return "each rank has its own program";
  return has_collectives(programs[0]) ? why_not_plain(programs[0].main) : "";
}

// Why the job runs as written; "" if it does not.
std::string reason_to_keep(const Paddle& options, const std::vector<RankProgram>& programs,
                           int written) {
  if (options.collectives() == Paddle::AS_WRITTEN) return "paddle.collectives says so";
  std::string obstacle = obstacle_to_replacing(programs);
  if (options.collectives() == Paddle::REPLACED && !obstacle.empty()) {
    throw InputError("paddle.collectives: REPLACED needs a plain data-parallel program, but {}",
                     obstacle);
  }
  if (options.collectives() == Paddle::AUTO && obstacle.empty() && has_collectives(programs[0])) {
    if (written == 0) return "no op says how many ranks it was written for";
    if (written > 1 && normalizes_by_batch(programs[0].main)) {
      return "each rank's batch_norm sees its own rows, unless paddle.collectives is REPLACED";
    }
  }
  return obstacle;
}

Ring ring_of_all(const std::vector<ops::Rings>& rings, int rank) {
  Ring world{0, std::vector<int>(rings.size()), rank};
  std::iota(world.members.begin(), world.members.end(), 0);
  for (const ops::Rings& each : rings) {
    if (!each.empty()) world.id = std::max(world.id, each.rbegin()->second.id + 1);
  }
  return world;
}

void find_holders(const std::vector<RankProgram>& programs, int rank, FleetMember& member) {
  std::set<std::string> held;
  for (int holder = 0; holder < std::ssize(programs); ++holder) {
    for (const auto& [name, variable] : programs[holder].main.variables) {
      if (!variable.persistable || !held.insert(name).second) continue;
      const ops::Variable* own = member.program.main.find(name);
      if (holder == rank) member.role.owned.insert(name);
      if (own == nullptr || !own->persistable) member.role.foreign.insert(name);
    }
  }
}

}  // namespace

FleetMember join_fleet(const Paddle& options, std::vector<RankProgram> programs, int rank,
                       int ranks) {
  const int written = fleet_size(programs);
  const std::string reason = reason_to_keep(options, programs, written);
  if (!reason.empty() && ranks != 0 && written != 0 && ranks != written) {
    throw InputError("{}: is for {} ranks, not {}; pass --ranks {}. It runs as written, since {}",
                     options.main_program(), written, ranks, written, reason);
  }
  const std::vector<ops::Rings> rings =
      find_rings(programs, reason.empty() ? 1 : std::max({written, ranks, 1}));
  std::ranges::for_each(programs, drop_setup);
  unify_received(programs, rings);
  resolve_first_values(programs, rings);
  if (reason.empty()) {
    std::erase_if(programs[0].main.ops, ops::is_collective);
    return {std::move(programs[0]), {.joined_ranks = std::max(written, 1)}};
  }
  FleetMember member;
  member.program =
      ranks == 0 ? holding_all(programs, rings[0]) : programs[programs.size() == 1 ? 0 : rank];
  member.role.world = ring_of_all(rings, rank);
  member.role.rings = rings[rank];
  find_holders(programs, rank, member);
  return member;
}

}  // namespace lockstep
