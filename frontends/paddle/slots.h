// A program's inputs, and the schema that follows from how it uses them.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "core/batch.h"
#include "frontends/paddle/ops/scope.h"
#include "job/trainer_settings.h"

namespace lockstep {

class Data;
class Job;

struct Slots {
  std::vector<LineSlot> line;
  // Those of the line that fill a variable.
  std::vector<ops::InputSlot> inputs;
  // Integer inputs that are fetched or dumped.
  std::set<std::string> printed;
  // The DataFeedDesc's batch size; 0 if there is none.
  int64_t lane_rows = 0;
};

// From the DataFeedDesc; or else the job's `data.multislot`; or else `fed`, the variables of the
// program's feed ops; or else the variables that no op writes, in the file's order.
Slots find_slots(const Job& job, const std::optional<FeedSettings>& feed,
                 const ops::SourceProgram& main, const std::vector<std::string>& fed);

// Offers each slot both as values and as ids, so that a trial lowering can show which is needed.
BatchSchema trial_schema(const std::vector<ops::InputSlot>& inputs);

// `labels[i]` says that prediction does not need input i.
BatchSchema schema_for_uses(const Slots& slots, const std::vector<ops::SlotUse>& uses,
                            const std::vector<bool>& labels);

// Each input is the column of its name, and holds the numbers that its slot would.
void read_from_columns(const Data& data, const Slots& slots, BatchSchema& schema);
// For `data.group`.
void add_group(const Data& data, BatchSchema& schema);

}  // namespace lockstep
