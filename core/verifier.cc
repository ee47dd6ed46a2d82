// Checks a Plan from its ranges, streams and waits alone. It shares no code with the scheduler.
#include <algorithm>
#include <map>

#include "base/error.h"
#include "core/plan.h"

namespace lockstep {
namespace {

[[noreturn]] void reject(const Plan& plan, size_t index, const std::string& reason) {
  throw_bug(fmt::format("instruction {} ({}) {}", index, plan.instructions[index].source, reason));
}

bool overlap(const Range& a, const Range& b) {
  return a.space == b.space && a.state == b.state && a.offset < b.offset + b.bytes &&
         b.offset < a.offset + a.bytes;
}

bool conflict(const Instruction& a, const Instruction& b) {
  for (const Use& x : a.operands) {
    for (const Use& y : b.operands) {
      if ((x.writes || y.writes) && overlap(x.range, y.range)) return true;
    }
  }
  return false;
}

int64_t size_of_space(const Plan& plan, const Range& range) {
  switch (range.space) {
    case Space::kArena: return plan.arena_bytes;
    case Space::kBatch:
    case Space::kNextBatch: return plan.batch_space_bytes();
    case Space::kOutput: return plan.output_bytes;
    case Space::kState: return plan.states.at(range.state).type.bytes();
  }
  return 0;
}

bool written_before(const Plan& plan, size_t index, const Range& range) {
  for (size_t earlier = index; earlier-- > 0;) {
    for (const Use& use : plan.instructions[earlier].operands) {
      // The latest write to touch the range must be the value's own, not that of a reuse.
      if (use.writes && overlap(use.range, range)) {
        return use.range.offset == range.offset && use.range.bytes == range.bytes;
      }
    }
  }
  return false;
}

// cuBLASLt's heuristic counts on 256 bytes.
int64_t alignment_of(const Work& work) {
  const auto* spec = std::get_if<KernelSpec>(&work);
  return spec && std::holds_alternative<MatmulKernel>(spec->body) ? 256 : 16;
}

void check_operands(const Plan& plan, size_t index) {
  for (const auto& [range, writes] : plan.instructions[index].operands) {
    if (range.offset < 0 || range.offset % alignment_of(plan.instructions[index].work) != 0 ||
        range.offset + range.bytes > size_of_space(plan, range)) {
      reject(plan, index, "has a range that is misaligned or out of bounds");
    }
    if (range.space == Space::kState && plan.states[range.state].offloaded &&
        !std::holds_alternative<Copy>(plan.instructions[index].work)) {
      reject(plan, index, "uses an offloaded state in place");
    }
    const bool is_prepared = range.offset >= plan.batch_bytes() && range.bytes > 0;
    const bool is_next = range.space == Space::kNextBatch;
    if (writes && (range.space == Space::kBatch || (is_next && range.offset < plan.batch_bytes())))
      reject(plan, index, "writes to the batch");
    if (!writes && (range.space == Space::kArena || (is_next && is_prepared)) &&
        !written_before(plan, index, range)) {
      reject(plan, index, "reads bytes that do not hold its operand");
    }
    if (range.space == Space::kBatch && is_prepared &&
        !written_before(plan, plan.instructions.size(),
                        {Space::kNextBatch, 0, range.offset, range.bytes})) {
      reject(plan, index, "reads bytes that the step before does not prepare");
    }
    // The first step's share is run alone.
    if (plan.instructions[index].works_ahead() && !is_next && range.space != Space::kState)
      reject(plan, index, "works for two steps");
  }
}

// Collectives and host copies run on the transfer streams, and kernels on the others. All of a
// ring's collectives use one stream.
void check_stream(const Plan& plan, size_t index, std::map<int, int>& ring_streams) {
  const Instruction& instruction = plan.instructions[index];
  const int stream = instruction.stream;
  const auto* collective = std::get_if<Collective>(&instruction.work);
  const auto* copy = std::get_if<Copy>(&instruction.work);
  const bool transfers = collective || (copy && copy->direction != Copy::Direction::kWithinDevice);
  const bool for_transfers = stream == Plan::kCommunicationStream ||
                             stream >= plan.streams - std::ssize(plan.named_streams);
  if (stream < 0 || stream >= plan.streams || transfers != for_transfers ||
      (collective &&
       ring_streams.try_emplace(collective->ring.id, stream).first->second != stream)) {
    reject(plan, index, "is on the wrong stream");
  }
}

}  // namespace

void verify(const Plan& plan) {
  const size_t count = plan.instructions.size();
  // finished[i][s]: the latest instruction of stream s that has finished whenever i starts.
  std::vector<std::vector<int>> finished(count, std::vector<int>(plan.streams, -1));
  std::map<int, int> ring_streams;
  std::vector<int> latest(plan.streams, -1);
  for (size_t index = 0; index < count; ++index) {
    const Instruction& instruction = plan.instructions[index];
    check_operands(plan, index);
    check_stream(plan, index, ring_streams);
    std::vector<int> direct = instruction.waits;
    if (latest[instruction.stream] >= 0) direct.push_back(latest[instruction.stream]);
    latest[instruction.stream] = static_cast<int>(index);
    for (int before : direct) {
      if (before < 0 || before >= static_cast<int>(index)) {
        reject(plan, index, "waits for an instruction that is not launched before it");
      }
      std::ranges::transform(finished[index], finished[before], finished[index].begin(),
                             std::ranges::max);
      int& on_its_stream = finished[index][plan.instructions[before].stream];
      on_its_stream = std::max(on_its_stream, before);
    }
    for (int earlier = 0; earlier < static_cast<int>(index); ++earlier) {
      const Instruction& other = plan.instructions[earlier];
      if (earlier > finished[index][other.stream] && conflict(instruction, other)) {
        reject(plan, index, fmt::format("races with instruction {}", earlier));
      }
    }
  }
}

}  // namespace lockstep
