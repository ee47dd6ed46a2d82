#include "serving/requests/request.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/text/encoding.h"
#include "job/limits.h"
#include "modules/parquet/number_text.h"

namespace lockstep {
namespace {

constexpr auto kDatatypes =
    std::to_array<std::string_view>({"BYTES", "BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8",
                                     "UINT16", "UINT32", "UINT64", "FP32", "FP64"});

}  // namespace

InputColumn::InputColumn(std::string name, std::string_view datatype,
                         std::span<const int64_t> shape)
    : name_(std::move(name)), datatype_(datatype) {
  if (std::ranges::count(kDatatypes, datatype) == 0) {
    refuse(fmt::format("has the datatype {}; send BYTES, an integer type, BOOL, FP32 or FP64",
                       quote(datatype)));
  }
  if (datatype == "FP32") float_bits_ = std::numeric_limits<float>::digits;
  if (datatype == "FP64") float_bits_ = std::numeric_limits<double>::digits;
  if (!shape.empty()) rows_ = shape.front();
  if (rows_ < 1 || rows_ > kMaxInferRows)
    refuse(fmt::format("has {} rows, and a request takes 1 to {}", rows_, kMaxInferRows));
  constexpr auto kMostValues = static_cast<int64_t>(kMaxIdsInRow);
  for (const int64_t size : shape.subspan(shape.empty() ? 0 : 1)) {
    if (size < 0 || size > kMostValues || (values_in_row_ *= size) > kMostValues)
      refuse(fmt::format("must have 0 to {} values in a row", kMostValues));
  }
  is_list_ = values_in_row_ != 1;
  if (values_in_row_ == 0) starts_.resize(rows_ + 1);
}

void InputColumn::refuse(std::string_view fault) const {
  throw InputError("input {} {}", quote(name_), fault);
}

void InputColumn::end_value() {
  // A row that is missing is empty, among lists too.
  const bool is_single = values_in_row_ == 1 && !is_in_list_;
  if (is_single && text_.size() == starts_.back()) return end_list();
  has_single_values_ |= is_single;
  text_ += '\0';
  if (is_in_list_ || ++values_ < values_in_row_) return;
  values_ = 0;
  end_list();
}

void InputColumn::add(std::string_view value) {
  if (value.find('\0') != std::string_view::npos) refuse("has a value with a zero byte");
  text_ += value;
  end_value();
}

template <typename Number>
void InputColumn::add_number(Number value) {
  // A binary tensor has no other way to say that a value is missing.
  if (std::isnan(value)) return end_value();
  append_number_text(value, text_,
                     std::is_same_v<Number, double> ? kDoublesWrittenOutBelow : kWrittenOutBelow);
  end_value();
}

template void InputColumn::add_number(int32_t);
template void InputColumn::add_number(int64_t);
template void InputColumn::add_number(uint32_t);
template void InputColumn::add_number(uint64_t);
template void InputColumn::add_number(float);
template void InputColumn::add_number(double);

template <typename Number>
void InputColumn::add_numbers(std::string_view bytes) {
  if (const int64_t expected = rows_ * values_in_row_ * int64_t{sizeof(Number)};
      std::ssize(bytes) != expected) {
    refuse(fmt::format("has {} bytes, but its shape and datatype need {}", bytes.size(), expected));
  }
  for (size_t at = 0; at < bytes.size(); at += sizeof(Number)) {
    Number value{};
    std::memcpy(&value, &bytes[at], sizeof value);
    add_number(value);
  }
}

void InputColumn::add_binary(std::string_view bytes) {
  if (datatype_ == "FP32") return add_numbers<float>(bytes);
  if (datatype_ == "FP64") return add_numbers<double>(bytes);
  if (datatype_ == "INT8") return add_numbers<int8_t>(bytes);
  if (datatype_ == "INT16") return add_numbers<int16_t>(bytes);
  if (datatype_ == "INT32") return add_numbers<int32_t>(bytes);
  if (datatype_ == "INT64") return add_numbers<int64_t>(bytes);
  if (datatype_ == "UINT8") return add_numbers<uint8_t>(bytes);
  if (datatype_ == "UINT16") return add_numbers<uint16_t>(bytes);
  if (datatype_ == "UINT32") return add_numbers<uint32_t>(bytes);
  if (datatype_ == "UINT64") return add_numbers<uint64_t>(bytes);
  if (datatype_ == "BOOL") {
    for (const char value : bytes) add(value != 0 ? "true" : "false");
    return;
  }
  text_.reserve(bytes.size());
  while (!bytes.empty()) {
    uint32_t length = 0;
    if (bytes.size() >= sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
    if (bytes.size() < sizeof length + length) refuse("ends within a value");
    add(bytes.substr(sizeof length, length));
    bytes.remove_prefix(sizeof length + length);
  }
}

void InputColumn::begin_list() { is_list_ = is_in_list_ = true; }

void InputColumn::end_list() {
  if (std::ssize(starts_) > rows_) refuse("has more values than its shape says");
  starts_.push_back(text_.size());
  is_in_list_ = false;
}

void InputColumn::finish() {
  if (values_ > 0 || std::ssize(starts_) != rows_ + 1)
    refuse(std::ssize(starts_) > rows_ ? "has more values than its shape says"
                                       : "has fewer values than its shape says");
  if (is_list_ && has_single_values_) refuse("has both lists and single values; send only lists");
  is_ascii_ = is_ascii(text_);
  if (!is_ascii_ && !is_utf8(text_)) refuse("is not UTF-8");
}

void InferRequest::ask_for(std::string_view output) {
  if (output != kScoresName && output != kItemsName)
    throw InputError("there is no output {}; ask for \"{}\"", quote(output), kScoresName);
  outputs.emplace(output);
}

std::string InferResult::scores_bytes() const {
  return {reinterpret_cast<const char*>(scores.data()), scores.size() * sizeof(float)};
}

std::string InferResult::items_bytes() const {
  std::string bytes;
  for (const std::string& item : items) {
    const auto size = static_cast<uint32_t>(item.size());
    bytes.append(reinterpret_cast<const char*>(&size), sizeof size).append(item);
  }
  return bytes;
}

void require_few_inputs(size_t count) {
  if (count > kMaxInferInputs) throw InputError("a request has at most {} inputs", kMaxInferInputs);
}

}  // namespace lockstep
