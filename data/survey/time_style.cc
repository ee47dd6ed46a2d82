#include "data/survey/time_style.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "data/formats/time_text.h"

namespace lockstep {
namespace {

constexpr size_t kTimesPerStandIn = 100;
constexpr size_t kMostStandIns = 3;
constexpr double kDay = 86'400;
// The years 1900, 1990 and 2100 begin.
constexpr double kEarliestText = -2'208'988'800;
constexpr double kEarliestNumber = 631'152'000;
constexpr double kLatestTime = 4'102'444'800;

Data::Time in_format(const std::string& format) {
  Data::Time style;
  style.set_format(format);
  return style;
}

std::vector<Data::Time> styles_of_text() {
  std::vector<Data::Time> styles(1);
  for (const std::string date :
       {"%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y",
        "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%b %d, %Y"}) {
    for (const char* time : {"", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"}) {
      styles.push_back(in_format(date + time));
    }
  }
  return styles;
}

bool is_named_as_time(const std::string& column) {
  const std::string name = lower_case(column);
  const std::string word = name.substr(name.find_last_of("_- .") + 1);
  const auto holds = [&](const char* part) { return name.find(part) != std::string::npos; };
  return holds("time") || holds("date") || holds("epoch") || word == "ts" || word == "at" ||
         word == "dt" || word == "ds" || word == "day" || word == "hour";
}

// Ids and amounts can lie in the range of Unix times, so those need a name that says so. Few other
// numbers all have the digits of a date.
std::vector<Data::Time> styles_of_numbers(const SampledColumn& column) {
  const size_t digits = column.counts.begin()->first.size();
  const bool is_named = is_named_as_time(column.name);
  std::vector<Data::Time> styles;
  if (std::ranges::all_of(column.counts,
                          [&](const auto& it) { return it.first.size() == digits; })) {
    if (digits == 8) styles.push_back(in_format("%Y%m%d"));
    if (digits == 8 && is_named) styles.push_back(in_format("%y%m%d%H"));
    if (digits == 10 && is_named) styles.push_back(in_format("%Y%m%d%H"));
    if (digits == 12 && is_named) styles.push_back(in_format("%Y%m%d%H%M"));
    if (digits == 14) styles.push_back(in_format("%Y%m%d%H%M%S"));
  }
  for (int unit = 0; unit < Data::Time::Unit_ARRAYSIZE && is_named; ++unit) {
    styles.emplace_back();
    if (unit > 0) styles.back().set_unit(static_cast<Data::Time::Unit>(unit));
  }
  return styles;
}

struct Times {
  std::vector<double> of_our_age;
  // A value that is no time, if there is one.
  std::string stray;
};

// Empty unless all are times of our age, but for a few stand-ins such as 0 or 9999-12-31.
Times times_in(const SampledColumn& column, const Data::Time& style) {
  const TimeRule rule(style);
  const double earliest =
      column.numbers > 0 && !style.has_format() ? kEarliestNumber : kEarliestText;
  size_t stand_ins = std::min(column.counts.size() / kTimesPerStandIn, kMostStandIns);
  Times times;
  for (const auto& [text, count] : column.counts) {
    const ExactNumber time = rule.read(text);
    if (time.fault == nullptr && std::isnan(time.value)) continue;
    if (time.fault == nullptr && time.value >= earliest && time.value < kLatestTime) {
      times.of_our_age.push_back(time.value);
    } else if (stand_ins-- == 0) {
      return {};
    } else if (time.fault != nullptr) {
      times.stray = std::max(times.stray, text);
    }
  }
  return times;
}

// A part must come round again, or it says no more than the time itself.
void add_parts(const std::vector<double>& times, Data::Time& style) {
  const auto [first, last] = std::ranges::minmax(times);
  const auto add = [&](Data::Time::Part part, double days) {
    std::set<uint32_t> values;
    for (const double time : times) values.insert(part_of_time(time, part));
    if (last - first >= days * kDay && values.size() > 1) style.add_part(part);
  };
  add(Data::Time::HOUR, 0);
  add(Data::Time::WEEKDAY, 7);
  add(Data::Time::DAY, 90);
  add(Data::Time::MONTH, 365);
}

}  // namespace

std::optional<Data::Time> time_style_of(const SampledColumn& column, size_t fewest) {
  if (column.counts.size() < fewest || !column.separator.empty()) return std::nullopt;
  std::optional<Data::Time> found;
  std::vector<double> times;
  for (const Data::Time& style :
       column.numbers > 0 ? styles_of_numbers(column) : styles_of_text()) {
    auto [read, stray] = times_in(column, style);
    if (read.empty() || !stray.empty()) continue;
    // As where no day is past the 12th, so that it could be the month.
    if (found && read != times) return std::nullopt;
    if (!found) found = style;
    times = std::move(read);
    if (column.numbers > 0) break;
  }
  if (found) add_parts(times, *found);
  return found;
}

std::string stray_among_times(const SampledColumn& column) {
  if (column.numbers * 2 > column.values || !column.separator.empty()) return "";
  for (const Data::Time& style : styles_of_text()) {
    if (std::string stray = times_in(column, style).stray; !stray.empty()) return stray;
  }
  return "";
}

}  // namespace lockstep
