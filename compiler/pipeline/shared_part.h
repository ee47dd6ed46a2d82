// One user with many candidates: what follows from the user's inputs alone is computed once.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/program.h"
#include "core/graph.h"

namespace lockstep {

// What all rows of a batch have in common.
struct SharedInputs {
  std::vector<bool> dense_columns;
  std::vector<bool> id_columns;
  std::vector<bool> ragged_slots;
};

// The nodes where the shared part of a kPredict step ends: each has one value for each row, is the
// same for all rows, took a product to compute, and is read by the rest.
std::vector<int> shared_results(const Graph& graph, const SharedInputs& inputs);

// Two kPredict steps that give a program's scores. `once` takes one row, and leaves the shared
// results in states. `rest` takes all rows.
struct SplitProgram {
  std::unique_ptr<Program> once;
  std::unique_ptr<Program> rest;
};
// The states' names begin with `name`. `program` must outlive the result.
SplitProgram split_program(const Program& program, const SharedInputs& inputs,
                           const std::string& name);

}  // namespace lockstep
