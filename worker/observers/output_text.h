// A step's outputs as Paddle prints them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "worker/trainer.h"

namespace lockstep {

// Valid as long as the step is.
class OutputText {
 public:
  // Empty if the plan has no output for the variable.
  static std::optional<OutputText> of(const CommittedStep& step, const std::string& variable);
  // Empty unless this rank is the one to dump the parameter.
  static std::optional<OutputText> of_parameter(const CommittedStep& step, const std::string& name,
                                                int rank);

  const TensorType& type() const { return output_->type; }
  // Those of the live rows.
  int64_t elements() const;

  // Floats get 6 significant digits, or else `decimals` places.
  void append(std::string& text, int64_t first, int64_t count, char separator,
              std::optional<int> decimals = std::nullopt) const;

 private:
  static std::optional<OutputText> named(const CommittedStep& step, const std::string& output);

  OutputText(const CommittedStep& step, const PlanOutput& output)
      : step_(&step), output_(&output) {}

  const CommittedStep* step_;
  const PlanOutput* output_;
};

}  // namespace lockstep
