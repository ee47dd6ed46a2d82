#include "compiler/lower/lowered.h"

namespace lockstep {

std::vector<BufferUse> Operation::uses() const {
  if (task) return task->uses;
  std::vector<BufferUse> all;
  for (const Stage& stage : stages) {
    for (const Load& load : stage.loads) {
      if (load.at.operand >= 0) all.push_back({load.at.operand, true, false});
      if (load.ids >= 0) all.push_back({load.ids, true, false});
    }
    for (const Store& store : stage.stores) all.push_back({store.at.operand, false, true});
  }
  return all;
}

std::vector<Conflict> UseHistory::add(const std::vector<BufferUse>& uses) {
  const int index = added_++;
  std::vector<Conflict> conflicts;
  for (const auto& [buffer, reads, writes] : uses) {
    const auto follow = [&, buffer = buffer](int other) {
      if (other >= 0 && other != index) conflicts.push_back({other, buffer});
    };
    follow(writer_[buffer]);
    if (writes) {
      for (int reader : readers_[buffer]) follow(reader);
      writer_[buffer] = index;
    }
    if (reads) readers_[buffer].push_back(index);
  }
  return conflicts;
}

}  // namespace lockstep
