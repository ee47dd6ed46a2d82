#include "job/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/scan.h"
#include "core/tensor_type.h"
#include "job/sequences.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

SparseField sparse_field(const Data& data, const Data::Sparse& sparse, const std::string& name) {
  const bool is_libsvm = data.has_libsvm() || data.has_libfm();
  const bool weighted =
      sparse.weighted() || sparse.has_weights() || (is_libsvm && name == "features");
  return {
      .name = name,
      .rows = sparse.rows(),
      .ragged = !has_columns(data) || weighted || sparse.multi_valued() || sparse.has_separator(),
      .keyed = !sparse.has_rows(),
      .weighted = weighted,
      .table = sparse.table()};
}

void add_dense(const Data& data, BatchSchema& schema) {
  // A job that 0.1.0 began must go on with the rows that it had.
  const bool masks = data.label_size() > 1 && data.has_rules();
  for (const Data::Label& label : data.label()) {
    schema.dense.push_back({.name = label.name(), .is_label = true, .may_be_absent = masks});
  }
  if (data.has_weight() || data.negative_sample_rate() < 1) {
    schema.dense.push_back(
        {.name = data.weight(), .is_weight = true, .may_be_absent = !data.has_weight()});
  }
  for (const Data::Dense& dense : data.dense()) {
    for (const std::string& name : dense.name()) {
      schema.dense.push_back(
          {.name = name, .width = dense.width(), .log1p = dense.transform() == Data::Dense::LOG1P});
    }
  }
}

// Row 0 is for missing values, here and for the parts of times.
SparseField bucket_field(const Data::Bucket& bucket, const std::string& column) {
  const int stated = bucket.boundaries_size();
  SparseField field = {.name = bucket_name(column)};
  if (bucket.interpolate()) {
    const KnotGrid last = knot_grids(stated > 0 ? stated : bucket.count()).back();
    field.rows = last.first_row + last.rows;
    field.ragged = field.weighted = true;
  } else {
    field.rows = 1 + (stated > 0 ? stated + 1 : bucket.count());
  }
  return field;
}

int values_of_part(Data::Time::Part part) {
  switch (part) {
    case Data::Time::HOUR: return 24;
    case Data::Time::WEEKDAY: return 7;
    case Data::Time::DAY: return 31;
    case Data::Time::MONTH: break;
  }
  return 12;
}

void add_sparse(const Data& data, BatchSchema& schema) {
  for (const Data::Sparse& sparse : data.sparse()) {
    for (const std::string& name : sparse.name()) {
      schema.sparse.push_back(sparse_field(data, sparse, name));
    }
  }
  for (const Data::Bucket& bucket : data.bucket()) {
    for (const std::string& name : bucket.name())
      schema.sparse.push_back(bucket_field(bucket, name));
  }
  for (const Data::Time& time : data.time()) {
    for (const std::string& name : time.name()) {
      for (int i = 0; i < time.part_size(); ++i) {
        schema.sparse.push_back(
            {.name = time_part_name(name, time.part(i)), .rows = 1 + values_of_part(time.part(i))});
      }
    }
  }
  const std::map<std::string, std::string> derived = derived_inputs(data);
  for (const Data::Cross& cross : data.cross()) {
    SparseField field = {
        .name = cross_name(cross), .rows = cross.rows(), .keyed = !cross.has_rows()};
    for (const std::string& name : cross.name()) {
      if (derived.contains(name)) continue;
      const SparseField part = keyed_field(data, name);
      field.ragged |= part.ragged;
      field.weighted |= part.weighted;
    }
    schema.sparse.push_back(field);
  }
  if (data.has_group()) {
    schema.sparse.push_back({.name = data.group(), .keyed = true, .is_group = true});
  }
}

void add_sequences(const Job& job, BatchSchema& schema) {
  std::map<std::string, size_t> places;
  for (const Data::Sequence& sequence : job.data().sequence()) {
    for (const std::string& name : sequence.name()) {
      places[name] = schema.sparse.size();
      schema.sparse.push_back(
          {.name = name,
           .rows = sequence.times() ? int64_t{1} << 32 : sequence.rows(),
           .ragged = true,
           .keyed = !sequence.times() && !sequence.has_rows(),
           .table = sequence.times() ? "" : (sequence.has_table() ? sequence.table() : name),
           .max_length = sequence.max_length(),
           .parallel_to = name,
           .holds_times = sequence.times()});
    }
  }
  // Sets that overlap are one set.
  for (const std::vector<std::string>& set : parallel_sequences(job.model())) {
    std::set<std::string> joined;
    for (const std::string& name : set) {
      if (places.contains(name)) joined.insert(schema.sparse[places.at(name)].parallel_to);
    }
    std::string first;
    for (SparseField& field : schema.sparse) {
      if (!joined.contains(field.parallel_to)) continue;
      if (first.empty()) first = field.name;
      field.parallel_to = first;
    }
  }
  for (const std::string& name : next_item_sequences(job.model())) {
    if (places.contains(name)) schema.sparse[places.at(name)].targets = 1;
  }
}

// An input shares the table that has its name, and one input's `rows` serve all of a table's.
void share_tables(BatchSchema& schema) {
  std::map<std::string, int64_t> rows;
  for (const SparseField& field : schema.sparse) {
    if (!field.table.empty()) rows[field.table] = std::max(rows[field.table], field.rows);
  }
  for (SparseField& field : schema.sparse) {
    if (!field.table.empty() || field.is_group || field.holds_times || !rows.contains(field.name))
      continue;
    field.table = field.name;
    rows[field.table] = std::max(rows[field.table], field.rows);
  }
  for (SparseField& field : schema.sparse) {
    if (field.table.empty()) continue;
    field.rows = rows.at(field.table);
    field.keyed = field.rows == 0;
  }
}

// Lines of pairs name their slots, so the job need not list them.
std::vector<LineSlot> slots_of_pairs(const Data& data, const BatchSchema& schema) {
  std::vector<LineSlot> slots;
  std::set<std::string> seen;
  const auto add = [&](const std::string& name, bool is_float) {
    if (seen.insert(name).second) slots.push_back({name, is_float});
  };
  for (const Data::Bucket& bucket : data.bucket()) {
    for (const std::string& name : bucket.name()) seen.insert(bucket_name(name));
  }
  for (const Data::Sparse& sparse : data.sparse()) {
    for (const std::string& name : sparse.name()) add(name, false);
  }
  for (const Data::Cross& cross : data.cross()) {
    for (const std::string& name : cross.name()) add(name, false);
  }
  for (const Data::Sequence& sequence : data.sequence()) {
    for (const std::string& name : sequence.name()) add(name, false);
  }
  if (data.has_group()) add(data.group(), false);
  for (const DenseField& field : schema.dense) {
    if (!field.name.empty()) add(field.name, true);
  }
  for (const Data::Bucket& bucket : data.bucket()) {
    for (const std::string& name : bucket.name()) add(name, true);
  }
  for (const Data::Sparse& sparse : data.sparse()) {
    if (sparse.has_weights()) add(sparse.weights(), true);
  }
  return slots;
}

}  // namespace

bool has_columns(const Data& data) {
  return data.has_csv() || data.has_criteo() || data.has_parquet() || data.has_jsonl();
}

SparseField keyed_field(const Data& data, const std::string& name) {
  const auto entry = std::ranges::find_if(data.sparse(), [&](const Data::Sparse& sparse) {
    return std::ranges::count(sparse.name(), name) > 0;
  });
  SparseField field = sparse_field(
      data, entry == data.sparse().end() ? Data::Sparse::default_instance() : *entry, name);
  field.rows = 0;
  field.keyed = true;
  return field;
}

std::string bucket_name(const std::string& column) { return column + "_bucket"; }

std::string cross_name(const Data::Cross& cross) {
  return fmt::to_string(fmt::join(cross.name(), "_x_"));
}

std::string time_part_name(const std::string& column, int part) {
  return column + '_' + lower_case(Data::Time::Part_Name(static_cast<Data::Time::Part>(part)));
}

std::map<std::string, std::string> derived_inputs(const Data& data) {
  std::map<std::string, std::string> columns;
  for (const Data::Bucket& bucket : data.bucket()) {
    for (const std::string& name : bucket.name()) columns.emplace(bucket_name(name), name);
  }
  for (const Data::Time& time : data.time()) {
    for (const std::string& name : time.name()) {
      for (const int part : time.part()) columns.emplace(time_part_name(name, part), name);
    }
  }
  return columns;
}

Data without_transforms(Data data) {
  data.clear_bucket();
  data.clear_cross();
  data.clear_cache();
  for (Data::Dense& dense : *data.mutable_dense()) dense.clear_standardize();
  for (Data::Time& time : *data.mutable_time()) time.clear_part();
  return data;
}

std::vector<KnotGrid> knot_grids(int64_t boundaries) {
  constexpr int64_t kCoarsening = 4;
  std::vector<KnotGrid> grids;
  for (int64_t stride = 1, row = 1; grids.empty() || grids.back().rows > 2; stride *= kCoarsening) {
    grids.push_back({stride, row, ceil_div(boundaries - 1, stride) + 1});
    row += grids.back().rows;
  }
  return grids;
}

BatchSchema schema_from_job(const Job& job) {
  const Data& data = job.data();
  BatchSchema schema;
  add_dense(data, schema);
  add_sparse(data, schema);
  add_sequences(job, schema);
  share_tables(schema);
  for (const Data::MultiSlot::Slot& slot : data.multislot().slot()) {
    for (const std::string& name : slot.name()) {
      schema.line_slots.push_back({name, slot.type() == Data::MultiSlot::Slot::FLOAT});
    }
  }
  if (data.has_slot_value() || data.has_value_slot() || data.has_libffm()) {
    schema.line_slots = slots_of_pairs(data, schema);
  }
  if (data.has_libsvm() || data.has_libfm()) schema.line_slots = libsvm_slots();
  return schema;
}

}  // namespace lockstep
