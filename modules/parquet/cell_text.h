// Arrow's values as the text that a CSV file would hold. Faults throw std::runtime_error.
#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <string>
#include <vector>

#include "modules/parquet/parquet_module.h"

namespace lockstep {

// The most rows that are decoded at once.
inline constexpr int64_t kBatchRows = 2048;

// Throws if a batch's text is too large: a few stored bytes can stand for a huge list.
void require_room(size_t text_bytes);

// Adds nothing for a null. A list's items each end with a zero byte.
void append_value(const arrow::Array& array, int64_t i, bool first_rules, std::string& text);

using IntegerCells = PackedCells<std::vector<int64_t>>;

// Copies nothing unless these are lists of integers, with no null item, that fit in `room` bytes.
bool copy_integers(const arrow::Array& array, size_t room, IntegerCells& cells);

}  // namespace lockstep
