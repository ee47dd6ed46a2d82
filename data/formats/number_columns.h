// Reads the columns that an imported model takes as they are written.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/batch.h"
#include "data/formats/values.h"

namespace lockstep {

// Two floats hold an integer of this many bits.
inline constexpr int kExactIntegerBits = 48;

// The values of one row's cell, padded to the column's length.
class CellNumbers {
 public:
  // Each returns why the row is bad, or nothing. `float_bits` is as in ColumnType.
  std::string read(const NumberColumn& column, std::vector<std::string_view>& items,
                   DecimalMark mark, int float_bits);
  std::string write(const DenseField& field, uint32_t* words) const;
  std::string append(const SparseField& field, std::vector<uint32_t>& words) const;

 private:
  std::string append_as_slot(const SparseField& field, std::vector<uint32_t>& words) const;

  std::vector<int64_t> integers_;
  std::vector<float> floats_;
};

}  // namespace lockstep
