#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/program.h"
#include "job/watched.h"

namespace lockstep {

class Job;

// The preset or the list of layers in a resolved job's `model`.
std::unique_ptr<Program> import_preset(const Job& job, Watched watched = {});
// Adds a warning for each setting that the job's model has no use for.
void add_idle_model_fields(const Job& job, std::vector<std::string>& warnings);

// The tensor that is added to the logit of a label that has a `mean`.
std::string label_shift_name(int label);

// Whether a preset's table of that name is the field's.
bool is_table_of(std::string_view table, const SparseField& field);

}  // namespace lockstep
