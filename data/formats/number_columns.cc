#include "data/formats/number_columns.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <utility>

#include "base/message.h"
#include "base/scan.h"
#include "data/formats/rounded_ids.h"
#include "data/formats/row_format.h"
#include "data/formats/slot_ids.h"

namespace lockstep {
namespace {

// Null, or the fault.
const char* read_integer(std::string_view text, DecimalMark mark, int float_bits, int64_t& value) {
  if (is_rounded_id(text, float_bits))
    return "lost its last digits in a float; export it as an integer";
  if (const std::optional<int64_t> whole = parse_whole_text<int64_t>(text)) {
    value = *whole;
    return nullptr;
  }
  const ExactNumber number = parse_exact_number(text, mark);
  if (number.fault != nullptr || number.value != std::trunc(number.value) ||
      std::abs(number.value) >= 0x1p53)
    return "is not an integer. The model takes ids as they are, so number the categories first";
  value = static_cast<int64_t>(number.value);
  return nullptr;
}

}  // namespace

std::string CellNumbers::read(const NumberColumn& column, std::vector<std::string_view>& items,
                              DecimalMark mark, int float_bits) {
  while (column.is_list && !items.empty() && is_missing(items.back())) items.pop_back();
  const int64_t length = column.length > 0 ? column.length : std::ssize(items);
  if (column.is_slot && std::ssize(items) != length)
    return fmt::format("has {} values, but the program takes {}", items.size(), length);
  if (std::cmp_greater(length, kMaxIdsInRow))
    return fmt::format("has over {} ids, which is the limit", kMaxIdsInRow);
  if (std::ssize(items) > length) {
    if (!column.keeps_last) {
      return fmt::format(
          "has {} values, and the model takes {}. To keep the last ones, set "
          "keep_last in torch.list",
          items.size(), column.length);
    }
    items.erase(items.begin(), items.end() - column.length);
  }
  integers_.assign(length, column.padding);
  floats_.assign(length, static_cast<float>(column.padding));
  size_t place = column.pads_start ? column.length - items.size() : 0;
  for (const std::string_view item : items) {
    const char* fault = nullptr;
    if (is_missing(item)) {
      fault = "is missing, and the model has no rule for that; fill it in";
    } else if (column.integers) {
      fault = read_integer(item, mark, float_bits, integers_[place]);
      // A slot's ids may have all 64 bits.
      if (const auto key = fault != nullptr && column.is_slot ? parse_whole_text<uint64_t>(item)
                                                              : std::nullopt) {
        integers_[place] = static_cast<int64_t>(*key);
        fault = nullptr;
      }
      floats_[place] = static_cast<float>(integers_[place]);
    } else {
      const Number number = parse_number(item, mark);
      fault = number.fault;
      floats_[place] = number.value;
      // A module may take ids from floats, as `x.long()` does.
      integers_[place] =
          std::abs(number.value) < 0x1p63F ? static_cast<int64_t>(number.value) : INT64_MIN;
    }
    if (fault != nullptr) return fmt::format("{} {}", quote(item), fault);
    ++place;
  }
  return {};
}

std::string CellNumbers::write(const DenseField& field, uint32_t* words) const {
  const size_t length = floats_.size();
  for (size_t i = 0; i < length; ++i) {
    words[i] = std::bit_cast<uint32_t>(floats_[i]);
    if (field.width == std::ssize(floats_)) continue;
    if (std::abs(floats_[i]) >= std::ldexp(1.0F, kExactIntegerBits)) {
      return fmt::format(
          "{} is 2^{} or more in size, too large for the model to compute with exactly",
          integers_[i], kExactIntegerBits);
    }
    const int64_t lost = integers_[i] - static_cast<int64_t>(floats_[i]);
    words[length + i] = std::bit_cast<uint32_t>(static_cast<float>(lost));
  }
  return {};
}

std::string CellNumbers::append_as_slot(const SparseField& field,
                                        std::vector<uint32_t>& words) const {
  for (size_t i = 0; i < (field.ragged ? integers_.size() : field.terms.size()); ++i) {
    const size_t place = field.ragged ? i : field.terms[i].position;
    uint64_t id = field.from_floats ? id_of_float(field, floats_[place]) : integers_[place];
    if (field.signed_modulo) id = signed_remainder(id, field.rows);
    if (field.strict && std::cmp_greater_equal(id, field.rows)) return outside_table(field, id);
    append_id(field, id, 1, words);
  }
  return {};
}

std::string CellNumbers::append(const SparseField& field, std::vector<uint32_t>& words) const {
  if (field.source && field.source->is_slot) return append_as_slot(field, words);
  for (const auto& [position, multiplier, offset, modulus] : field.terms) {
    // It wraps around, as PyTorch's does.
    auto id =
        static_cast<int64_t>(static_cast<uint64_t>(integers_[position]) * multiplier + offset);
    if (modulus > 0) id = (id % modulus + modulus) % modulus;
    if (field.ragged && id == field.skipped_id && id >= 0) continue;
    if (!field.keyed && (id < 0 || id >= field.rows)) {
      return fmt::format(
          "{} gives the id {}, but those of {} run from 0 to {}. Enlarge the embedding, "
          "or name it in torch.growing_table",
          integers_[position], id, quote(field.table), field.rows - 1);
    }
    append_id(field, id, 1, words);
  }
  return {};
}

}  // namespace lockstep
