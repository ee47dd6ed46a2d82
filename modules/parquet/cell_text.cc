#include "modules/parquet/cell_text.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <stdexcept>

#include "modules/parquet/arrow_files.h"
#include "modules/parquet/number_text.h"

namespace lockstep {
namespace {

using arrow::Type;

constexpr size_t kMaxTextBytes = size_t{256} << 20;

template <typename Array>
const Array& as(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

template <typename T>
void append_number(const arrow::Array& array, int64_t i, std::string& text,
                   double written_out_below = kWrittenOutBelow) {
  append_number_text(array.data()->GetValues<T>(1)[i], text, written_out_below);
}

void append_hexadecimal(std::string_view bytes, std::string& text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  for (const unsigned char c : bytes) text += {kDigits[c >> 4], kDigits[c & 15]};
}

// Older writers store strings as bytes. Others go in hexadecimal, since control characters would be
// dropped as padding.
template <typename Array>
void append_bytes(const arrow::Array& array, int64_t i, std::string& text) {
  const std::string_view bytes = as<Array>(array).GetView(i);
  if (std::ranges::none_of(bytes, [](unsigned char c) { return c < ' '; })) {
    text += bytes;
    return;
  }
  append_hexadecimal(bytes, text);
}

// Lists of ids are most of some files, so they are written without a call for each item.
template <typename T>
[[gnu::flatten]] void append_integers(const arrow::Array& items, int64_t first, int64_t count,
                                      std::string& text) {
  constexpr size_t kMostBytes = std::numeric_limits<T>::digits10 + 3;
  constexpr int64_t kRun = 64;
  std::array<char, kRun * kMostBytes> run;  // NOLINT(*-member-init)
  const T* values = items.data()->GetValues<T>(1) + first;
  for (int64_t done = 0; done < count; done += kRun) {
    char* end = run.data();
    for (int64_t i = done; i < std::min(done + kRun, count); ++i) {
      end = std::to_chars(end, end + kMostBytes, values[i]).ptr;
      *end++ = '\0';
    }
    text.append(run.data(), end - run.data());
    require_room(text.size());
  }
}

template <typename Array>
void append_list(const arrow::Array& array, int64_t i, bool first_rules, std::string& text) {
  const auto& list = as<Array>(array);
  const arrow::Array& items = *list.values();
  if (items.type_id() == Type::INT64 && items.null_count() == 0)
    return append_integers<int64_t>(items, list.value_offset(i), list.value_length(i), text);
  if (items.type_id() == Type::INT32 && items.null_count() == 0)
    return append_integers<int32_t>(items, list.value_offset(i), list.value_length(i), text);
  for (int64_t item = 0; item < list.value_length(i); ++item) {
    const auto start = static_cast<ptrdiff_t>(text.size());
    append_value(items, list.value_offset(i) + item, first_rules, text);
    std::replace(text.begin() + start, text.end(), '\0', '\1');
    text += '\0';
    require_room(text.size());
  }
}

// As Python prints it, so that the column's unit changes no key.
void append_time(const arrow::Array& array, int64_t i, std::string& text) {
  constexpr const char* kDigits = "0123456789";
  std::string time = value_of(array.GetScalar(i))->ToString();
  if (const size_t point = time.find('.'); point != std::string::npos) {
    const size_t end = std::min(time.find_first_not_of(kDigits, point + 1), time.size());
    std::string fraction = time.substr(point, end - point);
    const size_t needed = fraction.find_last_not_of('0');
    if (needed <= 6) fraction.resize(needed == 0 ? 0 : 7, '0');
    time.replace(point, end - point, fraction);
  }
  if (time.ends_with('Z')) time.replace(time.size() - 1, 1, "+0000");
  const size_t sign = time.find_last_not_of(kDigits);
  if (sign != std::string::npos && sign + 5 == time.size()) time.insert(sign + 3, ":");
  text += time;
}

void append_entry(const arrow::DictionaryArray& array, int64_t i, bool first_rules,
                  std::string& text) {
  const int64_t index = array.GetValueIndex(i);
  if (index < 0 || index >= array.dictionary()->length()) {
    throw std::runtime_error("a value is not in its dictionary");
  }
  append_value(*array.dictionary(), index, first_rules, text);
}

void append_extension(const arrow::ExtensionArray& array, int64_t i, bool first_rules,
                      std::string& text) {
  if (first_rules || array.extension_type()->extension_name() != "arrow.uuid") {
    return append_value(*array.storage(), i, first_rules, text);
  }
  const size_t start = text.size();
  append_hexadecimal(as<arrow::FixedSizeBinaryArray>(*array.storage()).GetView(i), text);
  for (const size_t dash : {8, 13, 18, 23}) text.insert(start + dash, "-");
}

template <typename Array>
bool copy_integer_lists(const arrow::Array& array, size_t room, IntegerCells& cells) {
  const auto& lists = as<Array>(array);
  const arrow::Array& items = *lists.values();
  if (items.null_count() > 0 || sizeof(int64_t) * items.length() > room) return false;
  const auto copy = [&](const auto* values) {
    for (int64_t row = 0; row < lists.length(); ++row) {
      const auto* first = values + lists.value_offset(row);
      if (lists.IsValid(row))
        cells.values.insert(cells.values.end(), first, first + lists.value_length(row));
      cells.end_cell();
    }
    return true;
  };
  if (items.type_id() == Type::INT32) return copy(items.data()->GetValues<int32_t>(1));
  return items.type_id() == Type::INT64 && copy(items.data()->GetValues<int64_t>(1));
}

}  // namespace

void require_room(size_t text_bytes) {
  if (text_bytes <= kMaxTextBytes) return;
  throw std::runtime_error("the text of up to " + std::to_string(kBatchRows) +
                           " rows is over the limit of " + std::to_string(kMaxTextBytes >> 20) +
                           " MiB");
}

void append_value(const arrow::Array& array, int64_t i, bool first_rules, std::string& text) {
  if (array.IsNull(i)) return;
  switch (array.type_id()) {
    case Type::BOOL: text += as<arrow::BooleanArray>(array).Value(i) ? "true" : "false"; break;
    case Type::INT8: append_number<int8_t>(array, i, text); break;
    case Type::INT16: append_number<int16_t>(array, i, text); break;
    case Type::INT32: append_number<int32_t>(array, i, text); break;
    case Type::INT64: append_number<int64_t>(array, i, text); break;
    case Type::UINT8: append_number<uint8_t>(array, i, text); break;
    case Type::UINT16: append_number<uint16_t>(array, i, text); break;
    case Type::UINT32: append_number<uint32_t>(array, i, text); break;
    case Type::UINT64: append_number<uint64_t>(array, i, text); break;
    case Type::FLOAT: append_number<float>(array, i, text); break;
    // Past 2^53 its last digits are no longer those of the number that it was given.
    case Type::DOUBLE:
      append_number<double>(array, i, text,
                            first_rules ? kWrittenOutBelow : kDoublesWrittenOutBelow);
      break;
    case Type::STRING: text += as<arrow::StringArray>(array).GetView(i); break;
    case Type::LARGE_STRING: text += as<arrow::LargeStringArray>(array).GetView(i); break;
    case Type::STRING_VIEW: text += as<arrow::StringViewArray>(array).GetView(i); break;
    case Type::BINARY: append_bytes<arrow::BinaryArray>(array, i, text); break;
    case Type::LARGE_BINARY: append_bytes<arrow::LargeBinaryArray>(array, i, text); break;
    case Type::BINARY_VIEW: append_bytes<arrow::BinaryViewArray>(array, i, text); break;
    case Type::FIXED_SIZE_BINARY: append_bytes<arrow::FixedSizeBinaryArray>(array, i, text); break;
    case Type::TIMESTAMP:
    case Type::TIME32:
    case Type::TIME64: append_time(array, i, text); break;
    case Type::LIST:
    case Type::MAP: append_list<arrow::ListArray>(array, i, first_rules, text); break;
    case Type::LARGE_LIST: append_list<arrow::LargeListArray>(array, i, first_rules, text); break;
    case Type::FIXED_SIZE_LIST:
      append_list<arrow::FixedSizeListArray>(array, i, first_rules, text);
      break;
    case Type::DICTIONARY:
      append_entry(as<arrow::DictionaryArray>(array), i, first_rules, text);
      break;
    case Type::EXTENSION:
      append_extension(as<arrow::ExtensionArray>(array), i, first_rules, text);
      break;
    case Type::STRUCT:
      append_value(*as<arrow::StructArray>(array).field(0), i, first_rules, text);
      text += ':';
      append_value(*as<arrow::StructArray>(array).field(1), i, first_rules, text);
      break;
    default: text += value_of(array.GetScalar(i))->ToString();
  }
}

bool copy_integers(const arrow::Array& array, size_t room, IntegerCells& cells) {
  switch (array.type_id()) {
    case Type::LIST: return copy_integer_lists<arrow::ListArray>(array, room, cells);
    case Type::LARGE_LIST: return copy_integer_lists<arrow::LargeListArray>(array, room, cells);
    case Type::FIXED_SIZE_LIST:
      return copy_integer_lists<arrow::FixedSizeListArray>(array, room, cells);
    default: return false;
  }
}

}  // namespace lockstep
