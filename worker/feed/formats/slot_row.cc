#include "worker/feed/formats/slot_row.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>

#include "core/error.h"
#include "core/suggest.h"
#include "proto/job.pb.h"
#include "worker/feed/formats/values.h"

namespace lockstep {
namespace {

bool refuse_count(const std::string& name, size_t count, int width, std::string& reason) {
  reason = fmt::format("slot {} has {} values, but must have {}", quote(name), count, width);
  return false;
}

// Ids just below 2^64 are almost always negative numbers.
std::string id_text(uint64_t id) {
  const auto as_signed = static_cast<int64_t>(id);
  return as_signed < 0 && as_signed >= INT32_MIN ? std::to_string(as_signed) : std::to_string(id);
}

}  // namespace

SlotRowWriter::SlotRowWriter(const Data& data, const BatchSchema& schema, bool labels_optional)
    : labels_optional_(labels_optional),
      drop_zero_ids_(data.multislot().feed() == Data::MultiSlot::IN_MEMORY),
      pad_ragged_(data.multislot().feed() != Data::MultiSlot::QUEUE),
      pad_fixed_(data.has_slot_value() || data.has_value_slot()) {
  std::map<std::string, size_t> slots;
  for (size_t i = 0; i < schema.line_slots.size(); ++i) slots.emplace(schema.line_slots[i].name, i);
  const auto slot_of = [&](const std::string& name) {
    const auto found = slots.find(name);
    if (found == slots.end()) throw InputError("the data has no slot {}", quote(name));
    return found->second;
  };
  for (const DenseField& field : schema.dense) {
    const size_t slot = slot_of(field.name);
    dense_.push_back({field, slot, field.is_label && field.name == data.label().name()});
  }
  for (const SparseField& field : schema.sparse) {
    const size_t slot = slot_of(field.name);
    if (schema.line_slots[slot].is_float) {
      throw InputError("slot {} holds floats, so it cannot index a table", quote(field.name));
    }
    (field.ragged ? ragged_ : fixed_).push_back({field, slot});
  }
  for (const std::string& text : data.label().positive()) {
    const std::optional<float> value = parse_float(trim(text));
    if (!value) {
      throw InputError("data.label.positive has {}, but slots hold only numbers", quote(text));
    }
    positive_.push_back(*value);
  }
}

bool SlotRowWriter::append(const std::vector<SlotValues>& slots, ParsedRows& rows,
                           std::string& reason) const {
  std::vector<uint32_t>& words = rows.words;
  const size_t start = words.size();
  const auto undo = [&] {
    words.resize(start);
    return false;
  };
  for (const DenseTarget& target : dense_) {
    if (!append_dense(target, slots[target.slot], rows, reason)) return undo();
  }
  for (const SparseTarget& target : fixed_) {
    if (!append_ids(target.field, slots[target.slot], words, reason)) return undo();
  }
  const size_t ends = words.size();
  words.resize(ends + ragged_.size());
  for (size_t i = 0; i < ragged_.size(); ++i) {
    if (!append_ids(ragged_[i].field, slots[ragged_[i].slot], words, reason)) return undo();
    words[ends + i] = words.size() - ends - ragged_.size();
  }
  rows.starts.push_back(start);
  return true;
}

bool SlotRowWriter::append_dense(const DenseTarget& target, const SlotValues& values,
                                 ParsedRows& rows, std::string& reason) const {
  const DenseField& field = target.field;
  if (field.is_label ? labels_optional_ : pad_fixed_ && values.size() == 0) {
    rows.words.resize(rows.words.size() + field.width);
    return true;
  }
  if (values.size() != static_cast<size_t>(field.width)) {
    return refuse_count(field.name, values.size(), field.width, reason);
  }
  for (int i = 0; i < field.width; ++i) {
    float value = values.floats.empty()
                      ? static_cast<float>(static_cast<int64_t>(values.integers[i]))
                      : values.floats[i];
    if (field.log1p) value = signed_log1p(value);
    if (target.binary) value = binary_label(value, rows.label_values);
    rows.words.push_back(std::bit_cast<uint32_t>(value));
  }
  return true;
}

bool SlotRowWriter::append_ids(const SparseField& field, const SlotValues& values,
                               std::vector<uint32_t>& words, std::string& reason) const {
  const size_t start = words.size();
  const auto rows = static_cast<uint64_t>(field.rows);
  const bool drop_zeros = drop_zero_ids_ && field.ragged;
  for (const uint64_t id : values.integers) {
    if (id >= rows && field.strict) {
      reason = fmt::format("slot {}: id {} is outside its table, whose ids run from 0 to {}",
                           quote(field.name), id_text(id), rows - 1);
      return false;
    }
    if (id != 0 || !drop_zeros) words.push_back(id < rows ? id : id % rows);
  }
  // PaddleRec's readers give a Paddle program one 0 for a slot that a line leaves out.
  if (words.size() == start &&
      (field.ragged ? pad_ragged_ || (pad_fixed_ && field.strict) : pad_fixed_)) {
    words.resize(start + (field.ragged ? 1 : field.width));
  }
  if (field.ragged || words.size() - start == static_cast<size_t>(field.width)) return true;
  return refuse_count(field.name, words.size() - start, field.width, reason);
}

float SlotRowWriter::binary_label(float value, std::vector<std::string>& seen) const {
  if (seen.size() < kMaxLabelValues) {
    std::string text = fmt::to_string(value);
    if (std::ranges::find(seen, text) == seen.end()) seen.push_back(std::move(text));
  }
  const bool positive =
      positive_.empty() ? value > 0 : std::ranges::find(positive_, value) != positive_.end();
  return positive ? 1 : 0;
}

}  // namespace lockstep
