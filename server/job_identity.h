// Whether a job is the one whose results an output folder holds.
#pragma once

#include "base/output_folder.h"

namespace lockstep {

class Job;

// Throws InputError unless `job` continues `saved`. Returns whether their held-out rows are the
// same. `is_stored` says that `saved` is from the job's store, and not from `folder`.
bool require_same_job(Job saved, const Job& job, const OutputFolder& folder, bool finished,
                      bool is_stored = false);

}  // namespace lockstep
