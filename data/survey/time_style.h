#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/survey/sampled_column.h"
#include "proto/data.pb.h"

namespace lockstep {

// The data.time entry, without a name, that reads every value of the column as a time. It has the
// parts that its range of times can teach. Nothing if they are no times, or are ambiguous ones.
// Under `fewest` distinct values serve well as categories.
std::optional<Data::Time> time_style_of(const SampledColumn& column, size_t fewest = 8);

// If the column has many times and a few other values, one of those. Otherwise empty.
std::string stray_among_times(const SampledColumn& column);

}  // namespace lockstep
