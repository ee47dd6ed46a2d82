#include "data/formats/slot_row.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "data/formats/slot_ids.h"
#include "data/formats/values.h"
#include "job/schema.h"

namespace lockstep {
namespace {

bool refuse_count(const std::string& name, size_t count, int width, std::string& reason) {
  reason = fmt::format("slot {} has {} values, but must have {}", quote(name), count, width);
  return false;
}

// The field takes some positions of a slot whose other values are for other tables.
bool append_terms(const SparseField& field, const SlotValues& values, bool is_padded,
                  std::vector<uint32_t>& words, std::string& reason) {
  const bool is_absent = is_padded && values.size() == 0;
  if (!is_absent && std::cmp_not_equal(values.size(), field.slot_width))
    return refuse_count(field.name, values.size(), field.slot_width, reason);
  for (const IdTerm& term : field.terms) {
    uint64_t id = 0;
    if (field.from_floats) {
      id = id_of_float(field, is_absent ? 0 : values.number(term.position));
    } else if (!is_absent) {
      id = values.integers[term.position];
    }
    if (std::cmp_greater_equal(id, field.rows)) {
      reason = fmt::format("slot {}, value {}: {}", quote(field.name), term.position + 1,
                           outside_table(field, id));
      return false;
    }
    words.push_back(id);
  }
  return true;
}

std::vector<float> positive_numbers(const Data::Label& label) {
  std::vector<float> numbers;
  for (const std::string& text : label.positive()) {
    const std::optional<float> value = parse_float(trim(text));
    if (!value) {
      throw InputError("data.label.positive has {}, but slots hold only numbers", quote(text));
    }
    numbers.push_back(*value);
  }
  std::ranges::sort(numbers);
  return numbers;
}

// By the name of the slot of ids.
std::map<std::string, std::string> weights_slots(const Data& data) {
  std::map<std::string, std::string> slots;
  for (const Data::Sparse& sparse : data.sparse()) {
    for (const std::string& name : sparse.name()) {
      if (sparse.has_weights()) slots.emplace(name, sparse.weights());
    }
  }
  return slots;
}

}  // namespace

SlotRowWriter::SlotRowWriter(const Data& data, const BatchSchema& schema, bool labels_optional)
    : empty_slots_(schema.line_slots.size()),
      rules_(rules_of(data)),
      labels_optional_(labels_optional),
      pad_fixed_(data.has_slot_value() || data.has_value_slot() || data.has_libffm()),
      parallel_(schema) {
  std::map<std::string, size_t> slots;
  for (size_t i = 0; i < schema.line_slots.size(); ++i) slots.emplace(schema.line_slots[i].name, i);
  const auto slot_of = [&](const std::string& name) {
    const auto found = slots.find(name);
    if (found == slots.end()) throw InputError("the data has no slot {}", quote(name));
    return found->second;
  };
  for (const DenseField& field : schema.dense) {
    DenseTarget target = {field, field.name.empty() ? 0 : slot_of(field.name)};
    masked_labels_ += field.is_label && field.may_be_absent ? 1 : 0;
    bool& is_exact = empty_slots_[target.slot].is_exact;
    is_exact |= field.marks_missing && rules_ != kFirstRules;
    for (int i = 0; i < data.label_size(); ++i) {
      const Data::Label& label = data.label(i);
      if (!field.is_label || field.name != label.name() || label.numeric()) continue;
      target.rule.emplace(data, i);
      target.positive = positive_numbers(label);
      is_exact |= label.has_positive_above();
    }
    dense_.push_back(std::move(target));
  }
  std::set<std::string_view> labels;
  for (const DenseField& field : schema.dense) {
    if (field.is_label) labels.insert(field.name);
  }
  std::map<std::string, std::string> weights_of = weights_slots(data);
  for (const SparseField& field : schema.sparse) {
    const size_t slot = slot_of(field.name);
    if (schema.line_slots[slot].is_float && !field.from_floats) {
      throw InputError("slot {} holds floats, so it cannot index a table", quote(field.name));
    }
    weights_of.try_emplace(field.name, libsvm_slots().back().name);
    const size_t weights = field.weighted ? slot_of(weights_of.at(field.name)) : 0;
    // A program may read a label's 64 bits as keys.
    const bool is_label = field.keyed && labels.contains(field.name);
    // PaddleRec's readers give a Paddle program one 0 for a slot that a line leaves out.
    const bool padded =
        ((field.is_group || is_label) && labels_optional) ||
        (pad_fixed_ && (!field.ragged || field.strict || schema.line_slots[slot].is_lod));
    (field.ragged ? ragged_ : fixed_).push_back({field, slot, weights, padded});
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
  // A preset's labels come first.
  if (const auto labels = std::span(words).subspan(start, masked_labels_);
      !labels.empty() && std::cmp_equal(std::ranges::count(labels, kAbsentLabel), labels.size())) {
    reason = kNoLabel;
    return undo();
  }
  for (const SparseTarget& target : fixed_) {
    if (!append_ids(target, slots, words, reason)) return undo();
  }
  const size_t ends = words.size();
  words.resize(ends + ragged_.size());
  size_t ids = 0;
  for (size_t i = 0; i < ragged_.size(); ++i) {
    ids += slots[ragged_[i].slot].integers.size();
    if (ids > kMaxIdsInRow) {
      reason = fmt::format("slot {} takes the row past the limit of {} ids",
                           quote(ragged_[i].field.name), kMaxIdsInRow);
      return undo();
    }
    if (!append_ids(ragged_[i], slots, words, reason)) return undo();
    words[ends + i] = words.size() - ends - ragged_.size();
  }
  if (!parallel_.passes(words.data() + ends, reason)) return undo();
  rows.starts.push_back(start);
  return true;
}

bool SlotRowWriter::append_dense(const DenseTarget& target, const SlotValues& values,
                                 ParsedRows& rows, std::string& reason) const {
  const DenseField& field = target.field;
  if (field.marks_missing) return append_raw(field, values, rows.words, reason);
  const bool is_input = !field.is_label && !field.is_weight;
  if (is_input ? pad_fixed_ && values.size() == 0 : labels_optional_) {
    rows.words.resize(rows.words.size() + field.width);
    return true;
  }
  if (field.may_be_absent && (field.name.empty() || values.size() == 0)) {
    rows.words.push_back(field.is_label ? kAbsentLabel : std::bit_cast<uint32_t>(1.0F));
    return true;
  }
  if (values.size() != static_cast<size_t>(field.width)) {
    return refuse_count(field.name, values.size(), field.width, reason);
  }
  for (int i = 0; i < field.width; ++i) {
    float value = values.number(i);
    if (field.log1p) value = signed_log1p(value);
    if (field.is_weight && value < 0) {
      reason = fmt::format("slot {}: {} {}", quote(field.name), value, kNegativeWeight);
      return false;
    }
    if (target.rule) {
      rows.note_label(fmt::to_string(value));
      const Number label =
          target.positive.empty()
              ? target.rule->read(values.exact_number(i))
              : Number{std::ranges::binary_search(target.positive, value) ? 1.0F : 0.0F};
      if (label.fault != nullptr) {
        reason = fmt::format("slot {}: {} {}", quote(field.name), value, label.fault);
        return false;
      }
      value = label.value;
    }
    rows.words.push_back(std::bit_cast<uint32_t>(value));
  }
  return true;
}

bool SlotRowWriter::append_raw(const DenseField& field, const SlotValues& values,
                               std::vector<uint32_t>& words, std::string& reason) const {
  const int width = field.width / kRawWords;
  const bool is_absent = pad_fixed_ && values.size() == 0;
  if (!is_absent && values.size() != static_cast<size_t>(width)) {
    return refuse_count(field.name, values.size(), width, reason);
  }
  for (int i = 0; i < width; ++i) {
    words.resize(words.size() + kRawWords);
    put_raw(is_absent ? kMissingValue : values.exact_number(i), field.log1p, rules_,
            &words[words.size() - kRawWords]);
  }
  return true;
}

bool SlotRowWriter::append_ids(const SparseTarget& target, const std::vector<SlotValues>& slots,
                               std::vector<uint32_t>& words, std::string& reason) const {
  const SparseField& field = target.field;
  if (!field.terms.empty())
    return append_terms(field, slots[target.slot], target.padded, words, reason);
  const std::vector<uint64_t>& ids = slots[target.slot].integers;
  const SlotValues& weights = slots[target.weights_slot];
  if (field.weighted && weights.size() != ids.size()) {
    reason = fmt::format("slot {} has {} ids, but there are {} weights for them", quote(field.name),
                         ids.size(), weights.size());
    return false;
  }
  const size_t start = words.size();
  const auto rows = static_cast<uint64_t>(field.rows);
  const bool is_plain = field.words() == 1;
  for (size_t i = 0; i < ids.size(); ++i) {
    const uint64_t id = field.signed_modulo ? signed_remainder(ids[i], field.rows) : ids[i];
    if (id >= rows && field.holds_times) {
      reason =
          fmt::format("slot {}: {} is not a Unix time in seconds", quote(field.name), id_text(id));
      return false;
    }
    if (id >= rows && field.strict && !field.keyed) {
      reason = fmt::format("slot {}: {}", quote(field.name), outside_table(field, id));
      return false;
    }
    if (is_plain) {
      words.push_back(id < rows ? id : id % rows);
    } else {
      append_id(field, id, field.weighted ? weights.number(i) : 1, words);
    }
  }
  if (ids.empty() && target.padded) {
    for (int i = 0; i < (field.ragged ? 1 : field.width); ++i) append_id(field, 0, 1, words);
  }
  if (field.ragged) return true;
  const size_t count = (words.size() - start) / field.words();
  return std::cmp_equal(count, field.width) || refuse_count(field.name, count, field.width, reason);
}

}  // namespace lockstep
