#pragma once

#include <vector>

#include "compiler/lower/lowered.h"
#include "core/network.h"

namespace lockstep {

// For each task, the earlier ones that have finished whenever it starts.
class Precedence {
 public:
  // Appends a task that follows `direct`, and all that those follow.
  void append(const std::vector<int>& direct);
  bool precedes(int earlier, int later) const {
    return earlier < later && (bits_[later][earlier / 64] >> (earlier % 64) & 1) != 0;
  }

 private:
  std::vector<std::vector<uint64_t>> bits_;
};

// For each task, the earlier ones that write what it uses, or read what it writes.
using Dependencies = std::vector<std::vector<int>>;

// Makes the tasks that route a batch's keys work on the next batch, if there are any.
void look_ahead(std::vector<Task>& tasks, Lowered& lowered);
// Moves work on the weights' gradients behind the start of the tables' last exchange.
void cover_exchange(std::vector<Task>& tasks, const Dependencies& dependencies,
                    const Lowered& lowered, const Network& network);
// The longest chain and deferred work take the main stream. The rest runs beside it while streams
// last.
std::vector<int> assign_streams(const std::vector<Task>& tasks, const Dependencies& dependencies,
                                int side_streams);
// Gives arena buffers their offsets, and returns the arena's size. Two share bytes only if `order`
// already keeps their lifetimes apart, so that reuse costs no overlap.
int64_t assign_arena_offsets(const std::vector<Task>& tasks, const Precedence& order,
                             std::vector<BufferInfo>& buffers);
// Adds the fewest waits that order all instructions whose byte ranges conflict.
void derive_waits(Plan& plan);

// All of the above.
Plan schedule(std::vector<Task> tasks, Lowered& lowered, const CompileOptions& options);

}  // namespace lockstep
