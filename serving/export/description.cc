#include "serving/export/description.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/formats/column_row.h"
#include "job/schema.h"
#include "proto/job.pb.h"
#include "store/stored_format.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

// A client reads the very numbers that the feed computes with.
double statistic(const Data& data, double value) {
  return has_first_rules(data) ? static_cast<float>(value) : value;
}

template <typename Repeated>
Json list_of(const Repeated& values) {
  Json list = Json::array();
  for (const auto& value : values) list.push_back(value);
  return list;
}

[[noreturn]] void refuse_unmeasured(const std::string& column) {
  throw InputError(
      "the job lacks the statistics of {} that its run measured; export the run's output folder",
      quote(column));
}

const Data::Pairs* pairs_of(const Data& data) {
  if (data.has_slot_value()) return &data.slot_value();
  return data.has_value_slot() ? &data.value_slot() : nullptr;
}

Json describe_files(const Data& data, const BatchSchema& schema) {
  Json files = {{"format", Data::descriptor()->FindFieldByNumber(data.format_case())->name()}};
  if (data.has_pipe_command()) files["pipe_command"] = data.pipe_command();
  if (data.has_criteo()) {
    files["columns"] = criteo_columns();
    files["delimiter"] = "\t";
  }
  const Data::Csv& csv = data.csv();
  if (!csv.columns().empty()) files["columns"] = list_of(csv.columns());
  if (files.contains("columns")) {
    files["optional_columns"] = ColumnRules(data, schema, /*labels_optional=*/true).optional;
  }
  if (csv.has_delimiter()) files["delimiter"] = csv.delimiter();
  if (csv.has_quotes()) files["quotes"] = csv.quotes();
  if (csv.backslash_escapes()) files["backslash_escapes"] = true;
  if (data.has_encoding()) files["encoding"] = data.encoding();
  if (csv.has_comment()) files["comment"] = csv.comment();
  if (csv.has_decimal_mark()) files["decimal_mark"] = csv.decimal_mark();
  if (data.has_libsvm() || data.has_libfm()) files["weighted_labels"] = data.has_weight();
  if (data.has_multislot() || data.has_libffm() || pairs_of(data)) {
    for (const LineSlot& slot : schema.line_slots) files["slots"].push_back(slot.name);
  }
  if (const Data::MultiSlot& format = data.multislot(); data.has_multislot()) {
    files["prefixes"] = std::ranges::count(
        std::array{format.parse_ins_id(), format.parse_content(), format.parse_logkey()}, true);
  }
  if (const Data::Pairs* pairs = pairs_of(data)) {
    files["names"] = pairs->names().empty() ? Json(files["slots"]) : list_of(pairs->names());
    files["ones"] = list_of(pairs->ones());
  }
  return files;
}

// Adds how the column is read, if it holds times.
void describe_time(Json& place, const Data& data, const std::string& column) {
  for (const Data::Time& time : data.time()) {
    if (std::ranges::count(time.name(), column) == 0) continue;
    place["time"] = {{"format", time.format()},
                     {"ticks_per_second", std::pow(1000, static_cast<int>(time.unit()))}};
  }
}

void describe_numbers(Json& input, const std::string& column, const NumberColumn& source) {
  input["column"] = column;
  input["numbers"] = {{"length", source.length},
                      {"integers", source.integers},
                      {"padding", source.padding},
                      {"pads_start", source.pads_start},
                      {"keeps_last", source.keeps_last}};
  if (source.is_list) input["separator"] = Data::Sparse().separator();
}

void describe_dense(Json& input, const Data& data, const DenseField& field) {
  if (field.source) return describe_numbers(input, field.name, *field.source);
  input["column"] = field.name;
  input["log1p"] = field.log1p;
  describe_time(input, data, field.name);
  for (const Data::Dense& dense : data.dense()) {
    const auto name = std::ranges::find(dense.name(), field.name);
    if (name == dense.name().end()) continue;
    if (field.width > 1 && has_columns(data)) input["separator"] = dense.separator();
    if (!dense.standardize()) continue;
    const auto first = static_cast<int>(name - dense.name().begin()) * field.width;
    if (std::min(dense.mean_size(), dense.stddev_size()) < first + field.width) {
      refuse_unmeasured(field.name);
    }
    for (int i = first; i < first + field.width; ++i) {
      input["mean"].push_back(statistic(data, dense.mean(i)));
      input["stddev"].push_back(statistic(data, dense.stddev(i)));
    }
  }
}

// Paddle's feeds put in and take out id 0.
void describe_zeros(Json& part, const Data& data, const BatchSchema& schema,
                    const SparseField& field) {
  const auto slot = std::ranges::find(schema.line_slots, field.name, &LineSlot::name);
  const bool is_lod = slot != schema.line_slots.end() && slot->is_lod;
  const Data::MultiSlot::Feed feed = data.multislot().feed();
  const bool in_memory =
      feed != Data::MultiSlot::QUEUE && (is_lod || (field.ragged && !field.weighted));
  if (in_memory && feed == Data::MultiSlot::IN_MEMORY) part["drops_zero"] = true;
  if (in_memory || (pairs_of(data) && (!field.ragged || field.strict || is_lod))) {
    part["pads_empty"] = true;
  }
}

// Where the keys of a column, a slot, a bucket or a part of a time come from.
Json describe_part(const Data& data, const BatchSchema& schema, const SparseField& field) {
  for (const Data::Bucket& bucket : data.bucket()) {
    for (const std::string& column : bucket.name()) {
      if (bucket_name(column) != field.name) continue;
      if (bucket.boundaries().empty()) refuse_unmeasured(column);
      Json part = {{"column", column}};
      for (const double at : bucket.boundaries()) part["boundaries"].push_back(statistic(data, at));
      // Within a cross it is a plain bucket.
      if (bucket.interpolate() && field.weighted) part["interpolate"] = true;
      describe_time(part, data, column);
      return part;
    }
  }
  for (const Data::Time& time : data.time()) {
    for (const std::string& column : time.name()) {
      for (const int kind : time.part()) {
        if (time_part_name(column, kind) != field.name) continue;
        Json part = {{"column", column}, {"part", field.name.substr(column.size() + 1)}};
        describe_time(part, data, column);
        return part;
      }
    }
  }
  Json part = {{"column", field.name}, {"key", has_columns(data) ? "xxh3_64" : "integer"}};
  if (!has_columns(data)) describe_zeros(part, data, schema, field);
  if (field.weighted && !has_columns(data)) part["weights_column"] = libsvm_slots().back().name;
  for (const Data::Sparse& sparse : data.sparse()) {
    if (std::ranges::count(sparse.name(), field.name) == 0) continue;
    if (field.ragged && has_columns(data)) part["separator"] = sparse.separator();
    if (sparse.weighted() && has_columns(data)) part["weighted"] = true;
    if (sparse.has_weights()) part["weights_column"] = sparse.weights();
  }
  for (const Data::Sequence& sequence : data.sequence()) {
    if (std::ranges::count(sequence.name(), field.name) == 0 || !field.ragged) continue;
    part["sequence"] = field.parallel_to;
    if (has_columns(data)) part["separator"] = sequence.separator();
    if (!field.holds_times || !has_columns(data)) continue;
    part["key"] = "seconds";
    describe_time(part, data, field.name);
  }
  return part;
}

void describe_ids(Json& input, const Data& data, const BatchSchema& schema,
                  const SparseField& field) {
  if ((field.from_floats && !field.from_floats->empty()) ||
      (field.source && field.source->length == 0)) {
    throw InputError(
        "an exported model cannot say how {} becomes ids; use `lockstep serve`, or --format "
        "paddle-params",
        quote(field.name));
  }
  input["rows"] = field.keyed ? Json() : Json(field.rows);
  if (!field.terms.empty()) {
    for (const auto& [position, multiplier, offset, modulus] : field.terms)
      input["terms"].push_back({position, multiplier, offset, modulus});
    if (field.ragged && field.skipped_id >= 0) input["skips"] = field.skipped_id;
    const NumberColumn slot{
        .length = field.slot_width, .is_list = true, .integers = !field.from_floats};
    return describe_numbers(input, field.name, field.source.value_or(slot));
  }
  input["wraps"] = field.signed_modulo || (!field.keyed && !field.strict);
  if (field.signed_modulo) input["signed"] = true;
  const auto cross = std::ranges::find(data.cross(), field.name, cross_name);
  if (cross == data.cross().end()) {
    input["parts"].push_back(describe_part(data, schema, field));
    return;
  }
  for (const std::string& name : cross->name()) {
    input["parts"].push_back(describe_part(data, schema, keyed_field(data, name)));
  }
}

// A client for version 1 knows the first rules, which read slots of plain numbers as later ones do.
int version_for(const Data& data) {
  if (!data.time().empty() || !data.sequence().empty() ||
      std::ranges::any_of(data.bucket(), &Data::Bucket::interpolate)) {
    return kNewestRules;
  }
  const bool rules_matter = has_columns(data) || !data.bucket().empty() ||
                            std::ranges::any_of(data.dense(), &Data::Dense::standardize);
  return rules_matter ? rules_of(data) : kFirstRules;
}

Json describe_value(const ServedValue& value) {
  return {{"name", value.name},
          {"type", value.type == ServedValue::Type::kInt64 ? "int64" : "float32"},
          {"shape", value.dims}};
}

}  // namespace

std::string describe_inputs(const Job& job, const Program& program, const ServedModel& model,
                            const std::string& format) {
  const Data& data = job.data();
  const BatchSchema& schema = program.schema();
  Json inputs = Json::array();
  for (const ServedInput& served : model.inputs) {
    Json input = describe_value(served.value);
    input["rules"] = rules_of(data);
    input["allow_rounded_ids"] = data.allow_rounded_ids() || has_first_rules(data);
    if (served.kind == ServedInput::Kind::kDense) {
      input["kind"] = "dense";
      describe_dense(input, data, schema.dense[served.field]);
    } else {
      input["kind"] = served.kind == ServedInput::Kind::kIds ? "ids" : "weights";
      describe_ids(input, data, schema, schema.sparse[served.field]);
    }
    inputs.push_back(input);
  }
  Json output = describe_value(model.scores());
  for (const Target& target : program.targets()) {
    output["labels"].push_back(Json{
        {"name", target.name},
        {"score",
         target.regression || target.predicts_logit || target.is_item ? "value" : "probability"}});
  }
  const Json description = {{kExportFormat.key, version_for(data)},
                            {"format", format},
                            {"files", describe_files(data, schema)},
                            {"inputs", inputs},
                            {"output", output}};
  return description.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace lockstep
