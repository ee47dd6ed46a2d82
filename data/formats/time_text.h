#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/formats/values.h"
#include "proto/data.pb.h"

namespace lockstep {

// The one spelling of a date that has its year first, of a time of day, or of both:
// 2024-05-01 08:00:00.25. It is in UTC if the text has a zone, and midnight is the date alone.
// Nothing for any other text.
std::optional<std::string> plain_time(std::string_view text);

// What such a text has beyond whole seconds, or else 0.
double fraction_of_second(std::string_view text);

// Reads the cells of a data.time entry as whole seconds since 1970, in UTC.
class TimeRule {
 public:
  explicit TimeRule(const Data::Time& time);

  // A time of day alone is one of the first day. A missing value is NaN.
  ExactNumber read(std::string_view text) const;

 private:
  std::string format_;
  double ticks_per_second_;
};

// From 1, or 0 for NaN. Monday is the first weekday. `part` is a Data::Time::Part.
uint32_t part_of_time(double seconds, int part);

}  // namespace lockstep
