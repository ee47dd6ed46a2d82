#include "worker/observers/output_text.h"

#include <algorithm>
#include <cstring>
#include <iterator>

#include "compiler/import/paddle/watched.h"
#include "core/error.h"

namespace lockstep {
namespace {

// A batch holds its integers as f32, in which this one could also stand for its successor.
constexpr int64_t kFirstInexactInteger = int64_t{1} << 24;

template <typename T>
T element(const std::byte* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof value, sizeof value);
  return value;
}

}  // namespace

std::optional<OutputText> OutputText::of(const CommittedStep& step, const std::string& variable) {
  return named(step, variable_output(variable));
}

std::optional<OutputText> OutputText::of_parameter(const CommittedStep& step,
                                                   const std::string& name, int rank) {
  const std::optional<OutputText> owned = named(step, owned_output(name));
  return owned || rank > 0 ? owned : of(step, name);
}

std::optional<OutputText> OutputText::named(const CommittedStep& step, const std::string& output) {
  const auto found = std::ranges::find(step.plan.outputs, output, &PlanOutput::name);
  if (found == step.plan.outputs.end()) return std::nullopt;
  return OutputText(step, *found);
}

int64_t OutputText::elements() const {
  return type().batched ? type().elements() / type().dims[0] * step_->batch.rows
                        : type().elements();
}

void OutputText::append(std::string& text, int64_t first, int64_t count, char separator,
                        std::optional<int> decimals) const {
  const std::byte* data = step_->outputs + output_->offset;
  for (int64_t i = first; i < first + count; ++i) {
    if (i > first) text += separator;
    if (type().dtype == DType::kI64) {
      const auto integer = element<int64_t>(data, i);
      if (type().batched && (integer >= kFirstInexactInteger || integer <= -kFirstInexactInteger)) {
        throw InputError(
            "{} holds an integer of 2^24 or more, which would be printed rounded; take it out of "
            "the TrainerDesc's fetches and dumps",
            output_->name);
      }
      text += std::to_string(integer);
      continue;
    }
    const double number =
        type().dtype == DType::kF64 ? element<double>(data, i) : element<float>(data, i);
    if (decimals) {
      fmt::format_to(std::back_inserter(text), "{:.{}f}", number, *decimals);
    } else {
      fmt::format_to(std::back_inserter(text), "{:g}", number);
    }
  }
}

}  // namespace lockstep
