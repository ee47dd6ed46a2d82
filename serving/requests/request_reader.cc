#include "serving/requests/request_reader.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text/tokens.h"
#include "core/lists.h"
#include "data/formats/column_names.h"
#include "data/formats/rounded_ids.h"
#include "job/schema.h"
#include "proto/data.pb.h"

namespace lockstep {
namespace {

BatchSchema for_scoring(BatchSchema schema) {
  schema.prepare_for_scoring();
  return schema;
}

void require_room(const ParsedRows& rows) {
  if (rows.words.size() <= kMaxInferWords) return;
  throw InputError("the request's rows take over {} MiB once they are read; send fewer at a time",
                   kMaxInferWords >> 18);
}

int64_t rows_of(const InferRequest& request) {
  if (request.inputs.empty()) throw InputError("the request has no inputs");
  const InputColumn& longest = *std::ranges::max_element(request.inputs, {}, &InputColumn::rows);
  for (const InputColumn& input : request.inputs) {
    if (input.rows() == 1 || input.rows() == longest.rows()) continue;
    input.refuse(fmt::format("has {} rows, but {} has {}; give it as many, or one for all",
                             input.rows(), quote(longest.name()), longest.rows()));
  }
  return longest.rows();
}

// The slots that scores depend on.
std::set<std::string> used_slots(const Data& data, const BatchSchema& schema) {
  std::set<std::string> used;
  for (const SparseField& field : schema.sparse) {
    if (!field.is_group) used.insert(field.name);
    if (!field.weighted) continue;
    std::string weights = libsvm_slots().back().name;
    for (const Data::Sparse& sparse : data.sparse()) {
      if (sparse.has_weights() && std::ranges::count(sparse.name(), field.name) > 0)
        weights = sparse.weights();
    }
    used.insert(weights);
  }
  for (const DenseField& field : schema.dense) {
    if (field.is_label) used.erase(field.name);
  }
  for (const DenseField& field : schema.dense) {
    if (!field.is_label && !field.is_weight) used.insert(field.name);
  }
  return used;
}

}  // namespace

RequestReader::RequestReader(const Data& data, BatchSchema schema)
    : transform_(data, for_scoring(std::move(schema))) {
  if (has_columns(data)) {
    rules_.emplace(data, transform_.input_schema(), /*labels_optional=*/true);
    list_columns();
  } else {
    list_slots(data);
  }
}

void RequestReader::list_columns() {
  const ColumnRules& rules = rules_.value();
  std::set<std::string> numbers;
  std::set<std::string> single;
  std::set<std::string> integers;
  for (const DenseField& field : rules.schema.dense) {
    if (field.source && field.source->integers) integers.insert(field.name);
    if (!rules.times.contains(field.name)) numbers.insert(field.name);
    if (!rules.several.contains(field.name)) single.insert(field.name);
  }
  for (const SparseField& field : rules.schema.sparse) {
    if (field.from_floats) continue;
    numbers.erase(field.name);
    if (field.source) (field.source->integers ? integers : numbers).insert(field.name);
    if (!field.reads_list()) single.insert(field.name);
  }
  for (const std::string& name : rules.needed) {
    inputs_.push_back(
        {name, integers.contains(name) ? "INT64" : (numbers.contains(name) ? "FP64" : "BYTES")});
    takes_lists_.push_back(!single.contains(name));
  }
}

void RequestReader::list_slots(const Data& data) {
  const BatchSchema& schema = transform_.input_schema();
  const std::set<std::string> used = used_slots(data, schema);
  const Data::Pairs& pairs = data.has_slot_value() ? data.slot_value() : data.value_slot();
  for (int i = 0; i < std::ssize(schema.line_slots); ++i) {
    const LineSlot& slot = schema.line_slots[i];
    if (std::ranges::count(pairs.ones(), i < pairs.names_size() ? pairs.names(i) : slot.name) > 0) {
      slots_.push_back({.text = "1 1 "});
    } else if (used.contains(slot.name)) {
      slots_.push_back({inputs_.size()});
      inputs_.push_back({slot.name, slot.is_float ? "FP64" : "INT64"});
      refuses_rounded_ids_.push_back(!slot.is_float && !data.allow_rounded_ids());
    } else {
      slots_.emplace_back();
    }
  }
  Data lines = data;
  if (data.has_multislot()) {
    lines.mutable_multislot()->Clear();
    lines.mutable_multislot()->set_feed(data.multislot().feed());
  }
  line_parser_ =
      make_multislot_format(lines, schema, /*labels_optional=*/true)->inspect("", "").parser;
}

RequestReader::Columns RequestReader::find_inputs(const InferRequest& request) const {
  const std::vector<std::string> given =
      map_each(request.inputs, [](const InputColumn& input) { return input.name(); });
  const ColumnNames names(given);
  Columns columns;
  for (const Input& input : inputs_) {
    const std::optional<size_t> place = names.find(input.name);
    if (!place) {
      throw InputError("input {} is missing. For a missing value, send null or an empty string",
                       quote(input.name));
    }
    if (names.is_ambiguous(input.name)) request.inputs[*place].refuse("is given twice");
    columns.push_back(&request.inputs[*place]);
  }
  return columns;
}

void RequestReader::read_columns(const Columns& columns, int64_t count, ParsedRows& rows) const {
  std::vector<std::string> names;
  std::vector<ColumnType> types;
  std::vector<bool> is_shared;
  std::vector<std::string_view> cells;
  ColumnRowWriter::Scratch scratch{.ascii = true};
  for (size_t i = 0; i < columns.size(); ++i) {
    const InputColumn& column = *columns[i];
    if (column.is_list() && !takes_lists_[i]) column.refuse("must have one value in each row");
    names.push_back(inputs_[i].name);
    types.push_back({.is_list = column.is_list(),
                     .float_bits = column.float_bits(),
                     .is_padded = column.is_list()});
    is_shared.push_back(column.rows() == 1);
    cells.push_back(column.cell(0));
    scratch.ascii = scratch.ascii && column.is_all_ascii();
  }
  ColumnRowWriter writer(rules_.value(), std::move(names), {}, DecimalMark::kProbablyPoint,
                         std::move(types));
  rows.words.reserve(std::min(count * writer.fixed_words(), kMaxInferWords));
  for (int64_t row = 0; row < count; ++row) {
    if (row == 1) writer.share_columns(is_shared);
    for (size_t i = 0; i < columns.size(); ++i) {
      if (columns[i]->rows() > 1) cells[i] = columns[i]->cell(row);
    }
    if (!writer.append(cells, scratch, rows))
      throw InputError("row {}: {}", row + 1, scratch.reason);
    require_room(rows);
  }
}

void RequestReader::read_slots(const Columns& columns, int64_t count, ParsedRows& rows) const {
  const auto text_of = [&](size_t input, int64_t row) {
    const InputColumn& column = *columns[input];
    int64_t values = 0;
    std::string text;
    Tokens tokens(column.cell(row));
    for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next(), ++values) {
      if (column.float_bits() > 0 && refuses_rounded_ids_[input] &&
          is_rounded_id(token, column.float_bits()))
        column.refuse(
            fmt::format("has {}, which a float may have rounded; send integers", quote(token)));
      text.append(token).push_back(' ');
    }
    return fmt::format("{} {}", values, text);
  };
  std::vector<std::string> texts(columns.size());
  std::string lines;
  for (int64_t row = 0; row < count; ++row) {
    for (size_t i = 0; i < columns.size(); ++i) {
      if (row < columns[i]->rows()) texts[i] = text_of(i, row);
    }
    for (const Slot& slot : slots_) slot.input ? lines += texts[*slot.input] : lines += slot.text;
    lines += '\n';
    if (lines.size() > 4 * kMaxInferWords)
      throw InputError("the request's rows take over {} MiB; send fewer at a time",
                       kMaxInferWords >> 18);
  }
  line_parser_->parse(lines, {.max_words = kMaxInferWords}, rows);
  if (!rows.bad.empty()) throw InputError("row {}: {}", rows.bad[0].line + 1, rows.bad[0].reason);
  require_room(rows);
}

ParsedRows RequestReader::read(const InferRequest& request) const {
  const int64_t count = rows_of(request);
  const Columns columns = find_inputs(request);
  ParsedRows rows;
  rules_ ? read_columns(columns, count, rows) : read_slots(columns, count, rows);
  transform_.apply(rows, kMaxInferWords, "the request");
  require_room(rows);
  expect(std::ssize(rows.starts) == count, "each of a request's rows is read");
  return rows;
}

}  // namespace lockstep
