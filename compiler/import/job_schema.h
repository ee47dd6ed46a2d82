#pragma once

#include "core/batch.h"

namespace lockstep {

class Job;

// What a preset reads from each row of a resolved job. The label is dense field 0, and the other
// fields follow in the job's order. A CSV or Criteo sparse field holds one id; the rest are ragged.
BatchSchema schema_from_job(const Job& job);

}  // namespace lockstep
