#include "compiler/import/job_schema.h"

#include <set>

#include "core/error.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

// Lines of pairs name their slots, so the job need not list them.
std::vector<LineSlot> slots_of_fields(const BatchSchema& schema) {
  std::vector<LineSlot> slots;
  std::set<std::string> seen;
  for (const SparseField& field : schema.sparse) {
    if (seen.insert(field.name).second) slots.push_back({field.name, false});
  }
  for (const DenseField& field : schema.dense) {
    if (seen.insert(field.name).second) slots.push_back({field.name, true});
  }
  return slots;
}

}  // namespace

BatchSchema schema_from_job(const Job& job) {
  const Data& data = job.data();
  BatchSchema schema;
  schema.dense.push_back({.name = data.label().name(), .is_label = true});
  for (const Data::Dense& dense : data.dense()) {
    for (const std::string& name : dense.name()) {
      schema.dense.push_back(
          {.name = name, .width = dense.width(), .log1p = dense.transform() == Data::Dense::LOG1P});
    }
  }
  const bool ragged = !data.has_csv() && !data.has_criteo();
  for (const Data::Sparse& sparse : data.sparse()) {
    expect(sparse.rows() > 0, "a validated job gives every table its rows");
    for (const std::string& name : sparse.name()) {
      schema.sparse.push_back({.name = name, .rows = sparse.rows(), .ragged = ragged});
    }
  }
  for (const Data::MultiSlot::Slot& slot : data.multislot().slot()) {
    for (const std::string& name : slot.name()) {
      schema.line_slots.push_back({name, slot.type() == Data::MultiSlot::Slot::FLOAT});
    }
  }
  if (data.has_slot_value() || data.has_value_slot()) schema.line_slots = slots_of_fields(schema);
  return schema;
}

}  // namespace lockstep
