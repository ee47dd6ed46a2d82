#include <algorithm>

#include "compiler/schedule/schedule.h"

namespace lockstep {
namespace {

bool conflicts(const Use& a, const Use& b) {
  const Range& x = a.range;
  const Range& y = b.range;
  return (a.writes || b.writes) && x.space == y.space && x.state == y.state &&
         std::max(x.offset, y.offset) < std::min(x.offset + x.bytes, y.offset + y.bytes);
}

}  // namespace

void derive_waits(Plan& plan) {
  // A vector clock: for each stream, its latest instruction that is known to have finished.
  using Clock = std::vector<int>;
  std::vector<Clock> after_instruction;
  std::vector<Clock> of_stream(plan.streams, Clock(plan.streams, -1));
  for (int index = 0; index < std::ssize(plan.instructions); ++index) {
    Instruction& instruction = plan.instructions[index];
    Clock& clock = of_stream[instruction.stream];
    // Latest first, since waiting for a late instruction often covers earlier ones.
    for (int earlier = index - 1; earlier >= 0; --earlier) {
      const Instruction& other = plan.instructions[earlier];
      if (clock[other.stream] >= earlier ||
          std::find_first_of(other.operands.begin(), other.operands.end(),
                             instruction.operands.begin(), instruction.operands.end(),
                             conflicts) == other.operands.end()) {
        continue;
      }
      instruction.waits.insert(instruction.waits.begin(), earlier);
      for (int stream = 0; stream < plan.streams; ++stream) {
        clock[stream] = std::max(clock[stream], after_instruction[earlier][stream]);
      }
    }
    clock[instruction.stream] = index;
    after_instruction.push_back(clock);
  }
}

}  // namespace lockstep
