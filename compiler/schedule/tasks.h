// From a graph that the passes are done with to its launches, in order.
#pragma once

#include <vector>

#include "compiler/lower/lowered.h"

namespace lockstep {

void rename_buffer(Operation& operation, int from, int to);
int add_arena_buffer_like(Lowered& lowered, int buffer);

// Reads and writes of offloaded states go through the arena, by copies.
void add_transfers(Lowered& lowered);
// Puts the operations in an order that keeps little in memory, and starts transfers early.
void order_for_memory(Lowered& lowered, const CompileOptions& options);
// Both, as far as the options ask, around the inliner and form_kernels.
std::vector<Task> make_tasks(Lowered& lowered, const CompileOptions& options);

}  // namespace lockstep
