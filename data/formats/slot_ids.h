// The rules by which a value of a Paddle slot names a row of a table, in any format.
#pragma once

#include <cstdint>
#include <string>

#include "core/batch.h"

namespace lockstep {

// Python's remainder of the id as a signed number.
inline uint64_t signed_remainder(uint64_t id, int64_t divisor) {
  const int64_t rest = static_cast<int64_t>(id) % divisor;
  return rest < 0 ? rest + divisor : rest;
}

std::string id_text(uint64_t id);
// Why a strict field refuses the id.
std::string outside_table(const SparseField& field, uint64_t id);
// For a field that is `from_floats`.
uint64_t id_of_float(const SparseField& field, float value);

}  // namespace lockstep
