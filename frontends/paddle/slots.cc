#include "frontends/paddle/slots.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/suggest.h"
#include "frontends/paddle/dataflow.h"
#include "frontends/paddle/ops/limits.h"
#include "job/schema.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

using ops::kMaxRowValues;
using ops::Variable;

int width_of(const ops::InputSlot& slot) { return static_cast<int>(element_count(slot.row_dims)); }

class SlotList {
 public:
  explicit SlotList(const SourceProgram& main) : main_(main) {}

  void add_unused(const std::string& name, bool is_float) {
    slots_.line.push_back({name, is_float});
  }

  void add(const std::string& name, bool is_float, bool ragged) {
    slots_.line.push_back({.name = name, .is_float = is_float, .is_lod = ragged});
    const Variable* variable = main_.find(name);
    if (variable == nullptr) return;
    if (std::ssize(slots_.inputs) == ops::kMaxInputs) {
      throw InputError("{}: has over {} inputs, which is the limit", main_.file, ops::kMaxInputs);
    }
    Dims row_dims = variable->dims;
    if (!row_dims.empty()) row_dims.erase(row_dims.begin());
    int64_t width = 1;
    for (int64_t& dim : row_dims) {
      if (ragged && dim == -1) dim = 1;
      if (dim <= 0) {
        throw InputError("{}: input {} has an unknown dim after axis 0; declare its whole shape",
                         main_.file, quote(name));
      }
      if (dim > (kMaxRowValues - row_values_) / width) {
        throw InputError("{}: with input {}, a row has over {} values, which is the limit",
                         main_.file, quote(name), kMaxRowValues);
      }
      width *= dim;
    }
    row_values_ += width;
    const bool is_wide =
        ops::is_integer(variable->type) || variable->type == ops::ElementType::kFloat64;
    slots_.inputs.push_back({name, is_float, ragged && width == 1, row_dims, is_float && is_wide});
  }

  void add_as_declared(const std::string& name) {
    const Variable* variable = main_.find(name);
    if (variable == nullptr) {
      throw InputError("{}: the input {} is not declared; export it again", main_.file,
                       quote(name));
    }
    add(name, !ops::is_integer(variable->type), variable->lod_level > 0);
  }

  Slots take() { return std::move(slots_); }

 private:
  const SourceProgram& main_;
  Slots slots_;
  int64_t row_values_ = 0;
};

std::vector<std::string> unwritten_variables(const SourceProgram& main) {
  std::set<std::string> written;
  std::set<std::string> inputs;
  for (const ops::SourceOp& op : main.ops) {
    for (const std::string& name : op.all_inputs()) {
      if (!written.contains(name) && differentiated_variable(name).empty()) inputs.insert(name);
    }
    for (const std::string& name : op.all_outputs()) written.insert(name);
  }
  std::vector<std::string> names;
  for (const std::string& name : main.variable_names) {
    if (inputs.contains(name) && main.find(name)->is_tensor && !main.find(name)->persistable)
      names.push_back(name);
  }
  return names;
}

// Whether one field, with the bound of the smallest table, can hold all of the slot's ids.
bool is_uniform(const ops::InputSlot& slot, const ops::SlotUse& use) {
  if (use.keyed || use.hashed || use.modulus != 0) return true;
  const auto& [steps, limits] = *use.limits.begin();
  const auto is_smallest = [&](const auto& limit) { return limit.second == use.table_rows; };
  return !steps && std::ssize(limits) == width_of(slot) && std::ranges::all_of(limits, is_smallest);
}

// One field for the positions that share a bound and a way from floats to ids.
void add_parts(const ops::InputSlot& slot, const ops::SlotUse& use, BatchSchema& schema) {
  for (const auto& [steps, limits] : use.limits) {
    std::map<int64_t, std::vector<IdTerm>> by_rows;
    for (const auto& [position, rows] : limits) by_rows[rows].push_back({position});
    for (const auto& [rows, terms] : by_rows) {
      schema.sparse.push_back({.name = slot.name,
                               .rows = rows,
                               .width = static_cast<int>(terms.size()),
                               .strict = true,
                               .terms = terms,
                               .from_floats = steps,
                               .slot_width = width_of(slot)});
    }
  }
}

template <typename Entries>
bool names(const Entries& entries, const std::string& name) {
  return std::ranges::any_of(
      entries, [&](const auto& entry) { return std::ranges::count(entry.name(), name) > 0; });
}

}  // namespace

void read_from_columns(const Data& data, const Slots& slots, BatchSchema& schema) {
  std::map<std::string, NumberColumn> columns;
  for (const ops::InputSlot& slot : slots.inputs) {
    columns[slot.name] = {.length = width_of(slot),
                          .is_list = width_of(slot) > 1,
                          .integers = !slot.is_float,
                          .is_slot = true};
  }
  for (SparseField& field : schema.sparse) {
    // Other ids are categories, as a preset's are.
    if (!field.strict && field.width == 1 && (!field.ragged || names(data.sparse(), field.name)))
      continue;
    field.source = columns.at(field.name);
    if (field.ragged) {
      field.source->length = 0;
      field.source->is_list = true;
    } else if (field.terms.empty()) {
      for (int position = 0; position < field.width; ++position) field.terms.push_back({position});
    }
  }
  for (DenseField& field : schema.dense) {
    if (field.width > 1 && !names(data.dense(), field.name)) field.source = columns.at(field.name);
  }
}

void add_group(const Data& data, BatchSchema& schema) {
  const std::string& name = data.group();
  schema.sparse.push_back({.name = name, .keyed = true, .is_group = true});
  if (has_columns(data)) return;
  const auto slot = std::ranges::find(schema.line_slots, name, &LineSlot::name);
  const Data::Pairs& pairs = data.has_slot_value() ? data.slot_value() : data.value_slot();
  if (slot == schema.line_slots.end() && !data.has_multislot() && pairs.names().empty()) {
    schema.line_slots.push_back({name});
  } else if (slot == schema.line_slots.end()) {
    throw InputError(
        "data.group: the program has no slot {}. {}", quote(name),
        suggest(name, map_each(schema.line_slots, [](auto& own) { return own.name; })));
  } else if (slot->is_float) {
    throw InputError("data.group: slot {} holds floats; name a slot of ids", quote(name));
  }
}

Slots find_slots(const Job& job, const std::optional<FeedSettings>& feed, const SourceProgram& main,
                 const std::vector<std::string>& fed) {
  SlotList list(main);
  if (feed) {
    for (const FeedSettings::Slot& slot : feed->slots) {
      if (slot.is_used) {
        list.add(slot.name, slot.is_float, !slot.is_dense);
      } else {
        list.add_unused(slot.name, slot.is_float);
      }
    }
    Slots slots = list.take();
    slots.lane_rows = feed->lane_rows;
    return slots;
  }
  for (const Data::MultiSlot::Slot& slot : job.data().multislot().slot()) {
    for (const std::string& name : slot.name()) {
      const Variable* variable = main.find(name);
      list.add(name, slot.type() == Data::MultiSlot::Slot::FLOAT,
               variable != nullptr && variable->lod_level > 0);
    }
  }
  if (job.data().multislot().slot().empty()) {
    for (const std::string& name : fed.empty() ? unwritten_variables(main) : fed) {
      list.add_as_declared(name);
    }
  }
  return list.take();
}

BatchSchema trial_schema(const std::vector<ops::InputSlot>& inputs) {
  BatchSchema schema;
  for (const ops::InputSlot& slot : inputs) {
    schema.dense.push_back({.name = slot.name, .width = width_of(slot)});
    schema.sparse.push_back({.name = slot.name, .width = width_of(slot), .keyed = true});
    schema.sparse.push_back({.name = slot.name, .rows = 1, .width = width_of(slot)});
  }
  return schema;
}

BatchSchema schema_for_uses(const Slots& slots, const std::vector<ops::SlotUse>& uses,
                            const std::vector<bool>& labels) {
  BatchSchema schema{.line_slots = slots.line};
  for (size_t i = 0; i < uses.size(); ++i) {
    const ops::InputSlot& slot = slots.inputs[i];
    if (uses[i].as_values) {
      schema.dense.push_back({.name = slot.name, .width = width_of(slot), .is_label = labels[i]});
    }
    // Scope finds the last field of a name, which must be the table's.
    if (uses[i].as_words || (slots.printed.contains(slot.name) && !uses[i].keyed)) {
      schema.sparse.push_back({.name = slot.name,
                               .width = width_of(slot),
                               .ragged = slot.ragged && !uses[i].as_words,
                               .keyed = true});
    }
    if (uses[i].table_rows > 0 && !is_uniform(slot, uses[i])) {
      add_parts(slot, uses[i], schema);
    } else if (uses[i].table_rows > 0) {
      const int64_t rows = uses[i].modulus != 0 ? uses[i].modulus : uses[i].table_rows;
      schema.sparse.push_back({.name = slot.name,
                               .rows = uses[i].keyed ? 0 : rows,
                               .width = width_of(slot),
                               .ragged = slot.ragged && !uses[i].unpooled,
                               .strict = !uses[i].hashed && !uses[i].keyed,
                               .keyed = uses[i].keyed,
                               .signed_modulo = uses[i].modulus != 0});
    }
  }
  return schema;
}

}  // namespace lockstep
