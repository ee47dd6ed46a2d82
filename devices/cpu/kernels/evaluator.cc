#include "devices/cpu/kernels/evaluator.h"

#include <algorithm>
#include <type_traits>

#include "base/error.h"
#include "core/tensor_type.h"
#include "devices/cpu/kernels/workspace.h"

namespace lockstep::cpu {

template <typename T>
Evaluator<T>::Evaluator(const Expr& expr, std::vector<bool> uniform, int64_t capacity,
                        const Simd& simd)
    : uniform_(std::move(uniform)) {
  const int arguments = values();
  std::vector<int> value_of;
  for (const Expr::Term& term : expr.terms) {
    if (term.kind == Expr::Term::Kind::kArgument) {
      value_of.push_back(term.from[0]);
    } else if (term.kind == Expr::Term::Kind::kConstant) {
      value_of.push_back(values());
      constants_.emplace_back(values(), static_cast<T>(term.constant));
      uniform_.push_back(true);
    } else {
      std::vector<int> operands(operand_count(term.op));
      for (size_t i = 0; i < operands.size(); ++i) operands[i] = value_of[term.from[i]];
      value_of.push_back(add_step(term.op, operands, false, simd));
    }
  }
  for (int term : expr.results) {
    const int value = value_of[term];
    results_.push_back(uniform_[value] ? add_step(ScalarOp::kCopy, {&value, 1}, true, simd)
                                       : value);
  }
  last_use_.resize(values(), -1);
  for (const Step& step : steps_) {
    for (int operand : step.from) last_use_[operand] = step.to;
  }
  for (int value : results_) last_use_[value] = values();
  place_values(arguments, capacity);
}

template <typename T>
int Evaluator<T>::add_step(ScalarOp op, std::span<const int> operands, bool spreads,
                           const Simd& simd) {
  Step step{.to = values()};
  step.from.fill(operands[0]);
  int uniform = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    step.from[i] = operands[i];
    uniform |= uniform_[operands[i]] ? 1 << i : 0;
  }
  const bool stays_uniform = !spreads && uniform == (1 << operands.size()) - 1;
  if constexpr (std::is_same_v<T, float>) {
    step.loop = simd.arrays.map(op, stays_uniform ? 0 : uniform);
  } else if constexpr (std::is_same_v<T, int64_t>) {
    step.loop = simd.arrays.integer_map(op, stays_uniform ? 0 : uniform);
    expect(step.loop != nullptr, "that operation has no integer form");
  } else {
    step.loop = simd.arrays.wide_map(op, stays_uniform ? 0 : uniform);
  }
  steps_.push_back(step);
  uniform_.push_back(stays_uniform);
  return step.to;
}

// An array is reused as soon as its last reader runs, even by that reader.
template <typename T>
void Evaluator<T>::place_values(int arguments, int64_t capacity) {
  constexpr int64_t kLine = Workspace::kAlignment / sizeof(T);
  offsets_.resize(values());
  for (int value = 0; value < values(); ++value) {
    if (uniform_[value]) offsets_[value] = elements_++;
  }
  elements_ = round_up(elements_, kLine);
  std::vector<int64_t> unused;
  const auto place = [&](int value) {
    if (uniform_[value]) return;
    if (unused.empty()) {
      unused.push_back(elements_);
      elements_ += round_up(capacity + kPackedSlack, kLine);
    }
    offsets_[value] = unused.back();
    unused.pop_back();
  };
  for (int value = 0; value < arguments; ++value) place(value);
  for (const Step& step : steps_) {
    for (int operand : step.from) {
      if (uniform_[operand] || last_use_[operand] != step.to) continue;
      if (std::ranges::count(unused, offsets_[operand]) == 0) unused.push_back(offsets_[operand]);
    }
    place(step.to);
  }
}

template <typename T>
typename Evaluator<T>::Frame Evaluator<T>::frame() const {
  thread_local Workspace numbers;
  thread_local Workspace pointers;
  T* const first = numbers.reserve<T>(elements_);
  T** const homes = pointers.reserve<T*>(2 * int64_t{values()});
  for (int value = 0; value < values(); ++value) {
    homes[value] = homes[values() + value] = first + offsets_[value];
  }
  for (const auto& [value, constant] : constants_) *homes[value] = constant;
  return {homes + values(), homes};
}

template class Evaluator<float>;
template class Evaluator<double>;
template class Evaluator<int64_t>;

}  // namespace lockstep::cpu
