#include "data/formats/time_text.h"

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <ctime>

namespace lockstep {
namespace {

namespace chrono = std::chrono;

constexpr int kMinute = 60;
constexpr int kHour = 60 * kMinute;
constexpr int kLastYear = 9999;

struct TimeOfDay {
  int seconds = 0;
  // Without the zeros at its end.
  std::string_view fraction;
};

// -1 unless the text opens with `least` to `most` digits.
int take_field(std::string_view& text, size_t least, size_t most) {
  const std::string_view digits = take_digits(text);
  return digits.size() < least || digits.size() > most ? -1 : integer_of(digits);
}

std::optional<chrono::sys_days> take_date(std::string_view& text) {
  const int year = take_field(text, 4, 4);
  const std::string_view mark = text.starts_with('/') ? "/" : "-";
  const int month = take(text, mark) ? take_field(text, 1, 2) : -1;
  const int day = take(text, mark) ? take_field(text, 1, 2) : -1;
  if (year < 1 || month < 0 || day < 0) return std::nullopt;
  const chrono::year_month_day date = chrono::year(year) / month / day;
  return date.ok() ? std::optional<chrono::sys_days>(date) : std::nullopt;
}

std::optional<TimeOfDay> take_time(std::string_view& text) {
  const int hour = take_field(text, 1, 2);
  const int minute = take(text, ":") ? take_field(text, 2, 2) : -1;
  const bool has_seconds = take(text, ":");
  const int second = has_seconds ? take_field(text, 2, 2) : 0;
  if (hour < 0 || hour > 23 || minute < 0 || minute > 59 || second < 0 || second > 59) {
    return std::nullopt;
  }
  const std::string_view fraction = has_seconds && take(text, ".") ? take_digits(text) : "";
  return TimeOfDay{hour * kHour + minute * kMinute + second,
                   fraction.substr(0, fraction.find_last_not_of('0') + 1)};
}

// The seconds by which the zone is ahead of UTC. It must be all of the text.
std::optional<int> read_zone(std::string_view text) {
  take(text, " ");
  if (text.empty() || text == "Z" || text == "UTC") return 0;
  const int sign = take(text, "-") ? -1 : 1;
  if (sign > 0 && !take(text, "+")) return std::nullopt;
  std::string digits(take_digits(text));
  if (digits.size() == 2) digits += take(text, ":") ? take_digits(text) : "00";
  if (digits.size() != 4 || !text.empty()) return std::nullopt;
  const int both = integer_of(digits);
  return sign * (both / 100 * kHour + both % 100 * kMinute);
}

std::string text_of(const TimeOfDay& time) {
  return fmt::format("{:02}:{:02}:{:02}{}{}", time.seconds / kHour, time.seconds % kHour / kMinute,
                     time.seconds % kMinute, time.fraction.empty() ? "" : ".", time.fraction);
}

struct Instant {
  chrono::sys_seconds seconds;
  std::string_view fraction;
  bool has_date = true;
};

std::optional<Instant> read_instant(std::string_view text) {
  if (std::string_view rest = text; const std::optional<TimeOfDay> time = take_time(rest)) {
    if (!rest.empty()) return std::nullopt;
    return Instant{chrono::sys_seconds(chrono::seconds(time->seconds)), time->fraction, false};
  }
  const std::optional<chrono::sys_days> local_day = take_date(text);
  if (!local_day) return std::nullopt;
  std::optional<TimeOfDay> time = TimeOfDay();
  if (!text.empty()) time = take(text, " ") || take(text, "T") ? take_time(text) : std::nullopt;
  const std::optional<int> zone = read_zone(text);
  if (!time || !zone) return std::nullopt;
  return Instant{*local_day + chrono::seconds(time->seconds - *zone), time->fraction};
}

std::optional<chrono::sys_seconds> read_formatted(const std::string& text,
                                                  const std::string& format) {
  constexpr int kFirstYear = 1900;
  std::tm parts = {.tm_mday = 1};
  if (strptime(text.c_str(), format.c_str(), &parts) != text.c_str() + text.size()) {
    return std::nullopt;
  }
  const chrono::year_month_day date =
      chrono::year(kFirstYear + parts.tm_year) / (parts.tm_mon + 1) / parts.tm_mday;
  if (!date.ok()) return std::nullopt;
  return chrono::sys_days(date) +
         chrono::seconds(parts.tm_hour * kHour + parts.tm_min * kMinute + parts.tm_sec);
}

double seconds_of(chrono::sys_seconds instant) {
  return static_cast<double>(instant.time_since_epoch().count());
}

}  // namespace

std::optional<std::string> plain_time(std::string_view text) {
  const std::optional<Instant> instant = read_instant(text);
  if (!instant) return std::nullopt;
  const chrono::sys_days day = chrono::floor<chrono::days>(instant->seconds);
  const TimeOfDay time = {static_cast<int>((instant->seconds - day).count()), instant->fraction};
  if (!instant->has_date) return text_of(time);
  const chrono::year_month_day date(day);
  const int year = static_cast<int>(date.year());
  if (year < 1 || year > kLastYear) return std::nullopt;
  std::string plain = fmt::format("{:04}-{:02}-{:02}", year, static_cast<unsigned>(date.month()),
                                  static_cast<unsigned>(date.day()));
  if (time.seconds != 0 || !time.fraction.empty()) plain += ' ' + text_of(time);
  return plain;
}

double fraction_of_second(std::string_view text) {
  const std::optional<Instant> instant = read_instant(text);
  if (!instant || instant->fraction.empty()) return 0;
  return parse_exact_number(fmt::format("0.{}", instant->fraction), DecimalMark::kPoint).value;
}

TimeRule::TimeRule(const Data::Time& time)
    : format_(time.format()), ticks_per_second_(std::pow(1000.0, static_cast<int>(time.unit()))) {}

ExactNumber TimeRule::read(std::string_view text) const {
  // The years 1 to 9999.
  constexpr double kEarliest = -62'135'596'800;
  constexpr double kLatest = 253'402'300'799;
  // The second is how MySQL writes a time that is not set.
  if (is_missing(text) || text.starts_with("0000-00-00")) return {kMissingValue};
  // Parquet and JSON give this spelling, whatever a CSV file of the same rows has.
  const std::optional<Instant> instant = read_instant(text);
  std::optional<chrono::sys_seconds> time;
  if (!format_.empty()) time = read_formatted(std::string(text), format_);
  if (!time && instant) time = instant->seconds;
  if (!time && !format_.empty()) return {.fault = "is not a time in the format of data.time"};
  const ExactNumber ticks = time ? ExactNumber() : parse_exact_number(text, DecimalMark::kPoint);
  if (ticks.fault != nullptr) {
    return {.fault = "is not an ISO 8601 time or a Unix time. Give its data.time entry a format"};
  }
  const double seconds = time ? seconds_of(*time) : std::floor(ticks.value / ticks_per_second_);
  if (seconds >= kEarliest && seconds <= kLatest) return {seconds};
  return {.fault = "is a time outside the years 1 to 9999. Check the unit in data.time"};
}

uint32_t part_of_time(double seconds, int part) {
  if (std::isnan(seconds)) return 0;
  const chrono::sys_seconds instant(chrono::seconds(static_cast<int64_t>(seconds)));
  const chrono::sys_days day = chrono::floor<chrono::days>(instant);
  switch (static_cast<Data::Time::Part>(part)) {
    case Data::Time::HOUR: return 1 + (instant - day).count() / kHour;
    case Data::Time::WEEKDAY: return chrono::weekday(day).iso_encoding();
    case Data::Time::DAY: return static_cast<unsigned>(chrono::year_month_day(day).day());
    case Data::Time::MONTH: break;
  }
  return static_cast<unsigned>(chrono::year_month_day(day).month());
}

}  // namespace lockstep
