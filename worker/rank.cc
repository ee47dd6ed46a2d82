#include "worker/rank.h"

#include "core/error.h"

namespace lockstep {

std::string run_rank(const Job& /*job*/, const RankContext& /*context*/) {
  throw_bug("this build has no trainer");
}

}  // namespace lockstep
