#include "data/formats/total_row.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "data/formats/values.h"

namespace lockstep {
namespace {

constexpr auto kSums =
    std::to_array<std::string_view>({"total", "totals", "grand total", "subtotal", "sum", "gesamt",
                                     "summe", "totale", "totaal", "Итого", "合计", "总计", "合計"});
constexpr auto kMeans = std::to_array<std::string_view>({"average", "mean"});

bool is_one_of(std::span<const std::string_view> words, std::string_view text) {
  if (text.ends_with(':')) text.remove_suffix(1);
  return std::ranges::any_of(words, [&](auto word) { return equal_ignoring_case(text, word); });
}

}  // namespace

bool is_total_row(Cells cells, std::optional<size_t> label) {
  const auto first = std::ranges::find_if_not(cells, is_blank);
  if (first == cells.end() || first->size() < 3) return false;
  const bool is_mean = is_one_of(kMeans, trim(*first));
  if (!is_mean && !is_one_of(kSums, trim(*first))) return false;
  const auto is_number = [](std::string_view cell) {
    return parse_number(trim(cell), DecimalMark::kPoint).fault == nullptr ||
           parse_number(trim(cell), DecimalMark::kComma).fault == nullptr;
  };
  if (!std::all_of(first + 1, cells.end(), is_number)) return false;
  if (!label) return std::ranges::any_of(cells, is_blank);
  const Number value = parse_number(trim(cells[*label]), DecimalMark::kUnknown);
  if (is_blank(cells[*label]) || value.fault != nullptr) return true;
  // "average" is a common grade, and a mean of numeric labels would do no harm.
  return value.value != 0 && (is_mean ? std::abs(value.value) < 1 : std::abs(value.value) != 1);
}

}  // namespace lockstep
