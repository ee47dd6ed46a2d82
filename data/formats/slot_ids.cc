#include "data/formats/slot_ids.h"

#include <fmt/format.h>

#include <cmath>

namespace lockstep {

// Ids just below 2^64 are almost always negative numbers.
std::string id_text(uint64_t id) {
  const auto as_signed = static_cast<int64_t>(id);
  return as_signed < 0 && as_signed >= INT32_MIN ? std::to_string(as_signed) : std::to_string(id);
}

std::string outside_table(const SparseField& field, uint64_t id) {
  return fmt::format("id {} is outside its table, whose ids run from 0 to {}", id_text(id),
                     field.rows - 1);
}

uint64_t id_of_float(const SparseField& field, float value) {
  if (field.from_floats) {
    for (const auto& [factor, addend] : *field.from_floats) value = value * factor + addend;
  }
  return std::abs(value) < 0x1p63F ? static_cast<int64_t>(value) : INT64_MAX;
}

}  // namespace lockstep
