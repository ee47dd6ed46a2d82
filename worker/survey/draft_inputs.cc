#include "worker/survey/draft_inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/suggest.h"
#include "worker/feed/formats/column_row.h"
#include "worker/survey/draft_text.h"

namespace lockstep {
namespace {

// Below this many rows, a column of unique values may still be a measurement.
constexpr int64_t kRowsToJudge = 100;
constexpr int64_t kMostPlainCodes = 4;
// Integers may be codes if they repeat this often, and few of them occur only once.
constexpr int64_t kRowsPerCode = 5;
constexpr int64_t kCodesPerSingleton = 5;
constexpr int64_t kRowsPerCodeOfAnyKind = 50;
// A float holds no larger integer exactly, so it is hardly an amount.
constexpr float kLargestAmount = 1 << 24;
// A column of numbers may have one value that is none, or one in this many.
constexpr int64_t kValuesPerBadValue = 50;
constexpr float kLargestUnscaled = 10;
constexpr double kSkewOfLongTail = 1;
// Of the mean. The logarithm of closer values, such as times, only loses their digits.
constexpr double kLeastSpreadForLog = 0.01;
constexpr int64_t kMinTableRows = 1000;
constexpr int64_t kUsualTableRows = 10'000;
constexpr int64_t kLargeTableRows = 1'000'000;
constexpr int64_t kMostDraftedRows = 10'000'000;
constexpr double kManyRareIds = 0.05;

bool is_named_as_code(const std::string& name) {
  const std::string word = lower_case(name.substr(name.find_last_of("_- .") + 1));
  return name.ends_with("Id") || name.ends_with("ID") || word == "id" || word == "ids" ||
         word == "zip" || word.ends_with("code");
}

bool is_unique(const SampledColumn& column) {
  return column.values >= kRowsToJudge && std::ssize(column.counts) * 20 > column.values * 19;
}

struct Spread {
  float magnitude = 0;
  double mean = 0;
  double stddev = 0;
  double skew = 0;
};

Spread spread_of(const SampledColumn& column, DecimalMark mark, bool log1p) {
  std::map<float, double> shares;
  for (const auto& [text, count] : column.counts) {
    const Number number = parse_number(text, mark);
    if (number.fault != nullptr) continue;
    shares[log1p ? signed_log1p(number.value) : number.value] += static_cast<double>(count);
  }
  Spread spread;
  for (auto& [value, share] : shares) {
    share /= static_cast<double>(column.numbers);
    spread.mean += share * value;
    spread.magnitude = std::max(spread.magnitude, std::abs(value));
  }
  for (const auto& [value, share] : shares) {
    spread.stddev += share * std::pow(value - spread.mean, 2);
    spread.skew += share * std::pow(value - spread.mean, 3);
  }
  spread.stddev = std::sqrt(spread.stddev);
  if (spread.stddev > 0) spread.skew /= std::pow(spread.stddev, 3);
  return spread;
}

// Few values get room enough that none is likely to share a row, and many get a tenth of that room.
int64_t table_rows(double distinct) {
  int64_t rows = kMinTableRows;
  if (10 * distinct * distinct > kMinTableRows) rows = kUsualTableRows;
  while (rows < kLargeTableRows && static_cast<double>(rows) < 10 * distinct) rows *= 10;
  return distinct > kLargeTableRows ? kMostDraftedRows : rows;
}

std::string separator_text(const SampledColumn& column) {
  const bool is_own = !column.separator.empty() && column.separator != kListSeparator;
  return is_own ? "separator: " + job_literal(column.separator) : "";
}

}  // namespace

DraftInputs::DraftInputs(const FileSample& sample, const std::vector<size_t>& also)
    : sample_(sample) {
  if (sample.has_one_slot) {
    if (sample.columns[1].values > 0) add_sparse(sample.columns[1]);
    return;
  }
  std::map<std::string, int> uses;
  for (const SampledColumn& column : sample.columns) ++uses[column.name];
  for (size_t i = 0; i < sample.columns.size(); ++i) {
    const SampledColumn& column = sample.columns[i];
    if (std::ranges::count(sample.named, i) > std::ranges::count(also, i)) continue;
    if (column.name.empty() || uses[column.name] > 1) {
      leave_out(column, "has no name of its own");
    } else {
      place(column);
    }
  }
  if (tables_ + dense_inputs_ > kMaxInputs || dense_values_ > kMaxDenseValues) {
    throw InputError(
        "the columns make {} inputs with {} dense values, and a job's limits are {} and {}. Write "
        "the job by hand, with fewer.",
        tables_ + dense_inputs_, dense_values_, kMaxInputs, kMaxDenseValues);
  }
}

bool DraftInputs::has_many_rare_ids() const {
  return rare_share_ > kManyRareIds * static_cast<double>(tables_);
}

std::string DraftInputs::text() const {
  std::string text;
  if (!dense_.empty()) {
    const bool has_log = dense_.find("transform: LOG1P") != std::string::npos;
    text +=
        fmt::format("  # Numbers.{}\n{}", has_log ? " LOG1P draws in a long tail." : "", dense_);
  }
  if (has_nans_) text += "  nan_is_missing: true\n";
  if (!sparse_.empty()) text += "  # Categories. Each name gets a table of `rows` rows.\n";
  for (const auto& [settings, names] : sparse_) {
    text += fmt::format("  sparse {{\n    name: {}\n    rows: {}\n{}  }}\n", job_list(names),
                        settings.first, settings.second);
  }
  return text + unused_;
}

void DraftInputs::place(const SampledColumn& column) {
  const int64_t distinct = std::ssize(column.counts);
  const int64_t others = column.values - column.numbers;
  if (!column.fault.empty()) {
    leave_out(column, column.fault);
  } else if (distinct == 0 ||
             (distinct == 1 && !column.weighted && column.values == sample_.rows * column.width)) {
    leave_out(column, "never varies");
  } else if (sample_.has_slots) {
    place_slot(column);
  } else if (!column.separator.empty()) {
    const bool is_vector = others == 0 && column.integers < column.values &&
                           column.has_fixed_width() && !column.weighted;
    is_vector ? add_dense(column) : add_sparse(column);
  } else if ((others * kValuesPerBadValue <= column.values ||
              (others == 1 && distinct > kMostPlainCodes)) &&
             !(column.integers == column.numbers && is_named_as_code(column.name))) {
    place_numbers(column);
  } else {
    is_unique(column) ? leave_out(column, "differs in nearly every row") : add_sparse(column);
  }
}

void DraftInputs::place_numbers(const SampledColumn& column) {
  const int64_t distinct = std::ssize(column.counts);
  const bool integer = column.integers == column.numbers;
  const float magnitude = spread_of(column, sample_.decimal_mark, false).magnitude;
  const int64_t bad = column.values - column.numbers;
  const bool repeats = distinct * kRowsPerCodeOfAnyKind <= column.values ||
                       (distinct * kRowsPerCode <= column.values &&
                        column.singletons() * kCodesPerSingleton <= distinct);
  if (integer && (repeats || (magnitude > kLargestAmount && distinct * 2 <= column.values))) {
    // It may be a code or an amount, and the model can use whichever helps.
    add_sparse(column);
    if (distinct > kMostPlainCodes && bad == 0 && magnitude <= kLargestAmount) add_dense(column);
  } else if (integer && is_unique(column) &&
             magnitude <= static_cast<float>(sample_.estimated_file_rows) * 1.1F) {
    leave_out(column, "numbers the rows");
  } else {
    bad_values_ += bad;
    add_dense(column);
  }
}

void DraftInputs::place_slot(const SampledColumn& column) {
  const auto is_id = [](const auto& entry) {
    return entry.first.find_first_not_of("-0123456789") == std::string::npos;
  };
  if (std::ranges::all_of(column.counts, is_id)) {
    add_sparse(column);
  } else if (column.numbers == column.values && column.nans == 0 && column.has_fixed_width()) {
    add_dense(column);
  } else {
    leave_out(column, "holds neither integer ids nor a fixed number of values");
  }
}

void DraftInputs::add_dense(const SampledColumn& column) {
  Spread spread = spread_of(column, sample_.decimal_mark, false);
  if (spread.magnitude > kLargestAmount && spread.stddev < 1) {
    return leave_out(column, "holds numbers too large and close for a float to tell apart");
  }
  has_nans_ |= column.nans > 0;
  ++dense_inputs_;
  dense_values_ += column.width;
  dense_ += "  dense { name: " + job_literal(column.name);
  const bool has_long_tail = std::abs(spread.skew) > kSkewOfLongTail &&
                             spread.stddev > kLeastSpreadForLog * std::abs(spread.mean);
  if (spread.magnitude > kLargestUnscaled && (has_long_tail || column.width > 1)) {
    dense_ += " transform: LOG1P";
    spread = spread_of(column, sample_.decimal_mark, true);
  }
  if (column.width > 1) {
    dense_ += fmt::format(" width: {}", column.width);
    if (!separator_text(column).empty()) dense_ += " " + separator_text(column);
  } else if (std::isnormal(static_cast<float>(spread.stddev))) {
    // The mean needs more digits where the values are close together.
    const double ratio = std::max(std::abs(spread.mean) / spread.stddev, 1.0);
    dense_ += fmt::format(" standardize: true mean: {:.{}g} stddev: {:.3g}", spread.mean,
                          3 + static_cast<int>(std::log10(ratio)), spread.stddev);
  }
  dense_ += " }\n";
}

void DraftInputs::add_sparse(const SampledColumn& column) {
  // A value seen once stands for others that were not seen.
  const auto singletons = static_cast<double>(column.singletons());
  const double scale =
      static_cast<double>(sample_.estimated_file_rows) / static_cast<double>(sample_.rows);
  const double distinct =
      static_cast<double>(column.counts.size()) + singletons * (std::sqrt(scale) - 1);
  std::string settings;
  if (!column.separator.empty()) settings += "    multi_valued: true\n";
  if (!separator_text(column).empty()) settings += "    " + separator_text(column) + "\n";
  if (column.weighted) settings += "    weighted: true\n";
  sparse_[{table_rows(distinct), settings}].push_back(column.name);
  rare_share_ += singletons / static_cast<double>(column.values);
  ++tables_;
}

void DraftInputs::leave_out(const SampledColumn& column, std::string_view reason) {
  unused_ += fmt::format("  # Left out: {} {}.\n", quote(column.name), reason);
}

}  // namespace lockstep
