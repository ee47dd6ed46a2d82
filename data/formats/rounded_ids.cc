#include "data/formats/rounded_ids.h"

#include <cmath>
#include <limits>

#include "base/error.h"
#include "data/formats/column_names.h"
#include "data/formats/column_row.h"
#include "data/formats/decimal.h"
#include "data/formats/header.h"

namespace lockstep {
namespace {

// A number of no more digits, such as 1e+20, is round by intent.
constexpr int kRoundDigits = 3;
// Excel and %g print this many, less any zeros at the end. Excel does so from 12 digits on.
constexpr int kBriefDigits = 6;
constexpr int kLongInExcel = 12;
// Enough to print any double.
constexpr int kRoundTripDigits = 17;
constexpr int kBriefIdsAsProof = 20;

std::optional<Decimal> read_long_id(std::string_view text) {
  if (text.size() <= kBriefDigits) return std::nullopt;
  std::optional<Decimal> id = read_decimal(text);
  const bool is_long = id && id->scale >= 0 && id->whole_digits() > kBriefDigits &&
                       std::ssize(id->digits) > kRoundDigits;
  return is_long ? id : std::nullopt;
}

// Java, whose exponents have no sign, prints every digit that it has.
bool is_brief(const Decimal& id) {
  return id.printed_scale > 0 && id.exponent[1] == '+' && std::ssize(id.digits) >= kBriefDigits - 1;
}

// A decimal type's exact digits may have a point or an exponent too.
bool is_printed_double(std::string_view text, const Decimal& id) {
  if (id.exponent.empty() && !text.ends_with(".0") && !text.ends_with('.')) return false;
  const auto digits = static_cast<int>(id.digits.size());
  if (digits <= kRoundTripDigits) return true;
  const std::string printed = scientific(to_double(id), digits);
  const std::optional<Decimal> again = read_decimal(printed);
  return again && again->digits == id.digits;
}

bool shows_rounding(std::string_view text, const Decimal& id, int float_bits) {
  if (id.exponent.starts_with('E') && is_brief(id) && std::ssize(id.digits) <= kBriefDigits &&
      id.whole_digits() >= kLongInExcel) {
    return true;
  }
  const int bits = float_bits > 0 ? float_bits : std::numeric_limits<double>::digits;
  return std::abs(to_double(id)) >= std::ldexp(1.0, bits) &&
         (float_bits > 0 || is_printed_double(text, id));
}

struct IdColumn {
  void add(std::string_view text) {
    const std::optional<Decimal> id = read_long_id(text);
    // Those that show it alone are bad rows.
    if (!id || shows_rounding(text, *id, 0)) return;
    if (is_brief(*id) && brief_ids++ == 0) example = text;
    has_full_id |= id->scale == 0;
  }

  size_t place;
  // Empty unless it is multi-valued.
  std::string separator;
  int brief_ids = 0;
  std::string example;
  bool has_full_id = false;
};

}  // namespace

bool is_rounded_id(std::string_view text, int float_bits) {
  const std::optional<Decimal> id = read_long_id(text);
  return id && shows_rounding(text, *id, float_bits);
}

void require_full_ids(const ColumnRules& rules, const Header& header, std::string_view head,
                      const std::string& file) {
  const std::string_view rows = head.substr(header.bytes);
  if (!rules.refuses_rounded_ids || rows.find('+') == std::string_view::npos) return;
  const ColumnNames names(header.names);
  std::vector<IdColumn> columns;
  for (const SparseField& field : rules.schema.sparse) {
    const std::optional<size_t> place = names.find(field.name);
    if (!place || (field.is_group && rules.predicting)) continue;
    columns.push_back({*place, field.reads_list() ? rules.several.at(field.name).separator : ""});
  }
  std::vector<std::string_view> ids;
  std::string decoded;
  for (FieldSplitter splitter(header.dialect, rows); splitter.next();) {
    for (IdColumn& column : columns) {
      if (column.place >= splitter.fields().size()) continue;
      ids.assign(1, trim(splitter.fields()[column.place]));
      if (!column.separator.empty()) split_items(ids.front(), column.separator, ids, decoded);
      for (const std::string_view id : ids) column.add(id);
    }
  }
  for (const IdColumn& column : columns) {
    if (column.brief_ids < kBriefIdsAsProof || column.has_full_id) continue;
    throw InputError("{}: column {}: {} {}.", file, quote(header.names[column.place]),
                     quote(column.example), kRoundedId);
  }
}

}  // namespace lockstep
