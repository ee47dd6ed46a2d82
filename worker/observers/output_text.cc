#include "worker/observers/output_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <iterator>

#include "job/watched.h"

namespace lockstep {
namespace {

template <typename T>
T element(const std::byte* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof value, sizeof value);
  return value;
}

}  // namespace

std::optional<OutputText> OutputText::of(const CommittedStep& step, const BatchSchema& schema,
                                         const std::string& variable) {
  if (const auto output = named(step, variable_output(variable))) return output;
  for (int field = 0; field < std::ssize(schema.sparse); ++field) {
    if (schema.sparse[field].name != variable || !schema.sparse[field].keyed) continue;
    OutputText keys(step);
    keys.field_ = &schema.sparse[field];
    keys.column_ = schema.sparse_column(field);
    keys.columns_ = keys.field_->ragged ? schema.ragged_slots() : schema.id_columns();
    return keys;
  }
  return std::nullopt;
}

std::optional<OutputText> OutputText::of_parameter(const CommittedStep& step,
                                                   const std::string& name, int rank) {
  const std::optional<OutputText> owned = named(step, owned_output(name));
  return owned || rank > 0 ? owned : named(step, variable_output(name));
}

std::optional<OutputText> OutputText::named(const CommittedStep& step, const std::string& output) {
  const auto found = std::ranges::find(step.plan.outputs, output, &PlanOutput::name);
  if (found == step.plan.outputs.end()) return std::nullopt;
  OutputText text(step);
  text.output_ = &*found;
  return text;
}

bool OutputText::is_by_row() const {
  return output_ == nullptr || (output_->type.batched() && output_->type.rank() == 2);
}

std::span<const uint32_t> OutputText::key_words(int64_t row) const {
  const BatchLayout& layout = step_->plan.batch_layout;
  const auto section = [&](int64_t offset) {
    return reinterpret_cast<const uint32_t*>(step_->batch.data + offset);
  };
  const int64_t place = row * columns_ + column_;
  if (!field_->ragged) {
    return {section(layout.ids) + place, static_cast<size_t>(field_->width) * field_->words()};
  }
  const uint32_t* bounds = section(layout.offsets) + place;
  return {section(layout.ragged_ids) + bounds[0], bounds[1] - bounds[0]};
}

int64_t OutputText::elements_in(int64_t row) const {
  if (output_ == nullptr) return std::ssize(key_words(row)) / field_->words();
  return output_->type.elements() / output_->type.dims[0];
}

int64_t OutputText::elements() const {
  if (output_ != nullptr && !output_->type.batched()) return output_->type.elements();
  int64_t count = 0;
  for (int64_t row = 0; row < step_->batch.rows; ++row) count += elements_in(row);
  return count;
}

void OutputText::append_row(std::string& text, int64_t row, const Style& style) const {
  if (output_ != nullptr) {
    append_values(text, row * elements_in(row), elements_in(row), style);
    return;
  }
  const std::span<const uint32_t> words = key_words(row);
  for (size_t i = 0; i < words.size(); i += field_->words()) {
    if (i > 0) text += style.separator;
    const uint64_t key = uint64_t{words[i + 1]} << 32 | words[i];
    text += style.signed_ids ? std::to_string(static_cast<int64_t>(key)) : std::to_string(key);
  }
}

void OutputText::append_all(std::string& text, const Style& style) const {
  if (output_ != nullptr) {
    append_values(text, 0, elements(), style);
    return;
  }
  const size_t start = text.size();
  for (int64_t row = 0; row < step_->batch.rows; ++row) {
    if (text.size() > start && elements_in(row) > 0) text += style.separator;
    append_row(text, row, style);
  }
}

void OutputText::append_values(std::string& text, int64_t first, int64_t count,
                               const Style& style) const {
  const TensorType& type = output_->type;
  const std::byte* data = step_->outputs + output_->offset;
  for (int64_t i = first; i < first + count; ++i) {
    if (i > first) text += style.separator;
    if (type.dtype == DType::kI64) {
      text += std::to_string(element<int64_t>(data, i));
      continue;
    }
    const double number =
        type.dtype == DType::kF64 ? element<double>(data, i) : element<float>(data, i);
    if (style.decimals) {
      fmt::format_to(std::back_inserter(text), "{:.{}f}", number, *style.decimals);
    } else {
      fmt::format_to(std::back_inserter(text), "{:g}", number);
    }
  }
}

}  // namespace lockstep
