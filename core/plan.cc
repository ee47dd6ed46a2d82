#include "core/plan.h"

#include "core/error.h"

namespace lockstep {

const PlanOutput& Plan::output(const std::string& name) const {
  for (const PlanOutput& candidate : outputs) {
    if (candidate.name == name) return candidate;
  }
  throw_bug("the plan has no output named " + name);
}

uint64_t Plan::collective_hash() const {
  uint64_t hash = 0;
  for (const Instruction& instruction : instructions) {
    const auto* collective = std::get_if<Collective>(&instruction.work);
    if (!collective) continue;
    for (int64_t part : {static_cast<int64_t>(collective->kind),
                         static_cast<int64_t>(collective->dtype), collective->count}) {
      hash = (hash ^ part) * 0x100000001B3 + 1;
    }
  }
  return hash;
}

}  // namespace lockstep
