#include "frontends/paddle/ops/exact_integers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/log.h"
#include "compiler/passes/analysis.h"
#include "compiler/program.h"
#include "compiler/sequences.h"

namespace lockstep::ops {
namespace {

using namespace primitive;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

constexpr const char* kUsualAdvice =
    "Keep the program's integers below that, and its divisors from 0, or cast them to floats first";

double bound_of_map(ScalarOp op, const std::vector<double>& x) {
  switch (op) {
    case ScalarOp::kLess:
    case ScalarOp::kEqual: return 1;
    case ScalarOp::kCopy:
    case ScalarOp::kNeg:
    case ScalarOp::kAbs:
    case ScalarOp::kRelu: return x[0];
    case ScalarOp::kFloor: return std::ceil(x[0]);
    case ScalarOp::kAdd:
    case ScalarOp::kSub: return x[0] + x[1];
    case ScalarOp::kMul: return std::max(x[0], 1.0) * std::max(x[1], 1.0);
    case ScalarOp::kMax:
    case ScalarOp::kMin: return std::max(x[0], x[1]);
    case ScalarOp::kSelect: return std::max(x[1], x[2]);
    default: return kUnbounded;
  }
}

// The sum of each row, as [rows, 1], or of everything if `x` has no rows.
Tensor sum_by_row(Tensor x) {
  if (!x.type().batched()) return reduce_all(Reduction::kSum, x);
  return sum(regroup(x, {x.graph->row_capacity(), x.type().elements() / x.graph->row_capacity()},
                     Extent::rows()),
             {1}, true);
}

}  // namespace

double ExactIntegers::bound_of(int id) const {
  const Node& node = graph_[id];
  if (const auto* number = node.as<Constant>()) {
    return std::isnan(number->value) ? kUnbounded : std::abs(number->value);
  }
  const auto inputs = map_each(node.inputs, [&](int input) { return bounds_[input]; });
  if (const auto* map = node.as<Map>()) return bound_of_map(map->op, inputs);
  if (only_moves(node) || node.as<CustomGradient>()) return inputs[0];
  if (node.as<Concat>()) return std::ranges::max(inputs);
  const auto* reduce = node.as<Reduce>();
  if (reduce == nullptr || reduce->reduction == Reduction::kProduct || is_partial(graph_, node)) {
    return kUnbounded;
  }
  const int64_t terms = graph_[node.inputs[0]].type.elements() / node.type.elements();
  return inputs[0] * (reduce->reduction == Reduction::kSum ? static_cast<double>(terms) : 1);
}

Tensor ExactIntegers::retyped(Tensor x, int depth) {
  constexpr int kDeepest = 200;
  if (depth > kDeepest) return {};
  if (!retyped_.contains(x.id)) retyped_[x.id] = retyped_op(x, depth);
  return retyped_.at(x.id);
}

Tensor ExactIntegers::retyped_op(Tensor x, int depth) {
  using enum ScalarOp;
  const Node& node = node_of(x);
  const TensorType type{DType::kI64, node.type.dims, node.type.extent};
  if (node.type.dtype == DType::kI64) return x;
  if (const auto* number = node.as<Constant>()) {
    const bool is_whole =
        number->value == std::trunc(number->value) && std::abs(number->value) < 0x1p63;
    return is_whole ? constant(graph_, number->value, type) : Tensor{};
  }
  const auto* op = node.as<Map>();
  // A comparison gives 0 or 1 in any type, but of f32 values it must stay as it is.
  const bool compares = op != nullptr && (op->op == kLess || op->op == kEqual);
  if (compares && node.type.dtype == DType::kF32) return cast(x, DType::kI64);
  const bool has_form = op != nullptr
                            ? std::ranges::count(std::array{kCopy, kNeg, kAbs, kAdd, kSub, kMul,
                                                            kMax, kMin, kLess, kEqual, kSelect},
                                                 op->op) > 0
                            : only_moves(node) || node.is<Concat>() ||
                                  (node.is<Reduce>() && !is_partial(graph_, node));
  if (!has_form) return {};
  Tensors inputs;
  for (const Tensor input : inputs_of(x)) {
    if (!inputs.emplace_back(retyped(input, depth + 1))) return {};
  }
  return is_cast(node) ? inputs[0] : emit(graph_, node.op, inputs, type);
}

bool ExactIntegers::is_known_below(Tensor x, int bits) {
  for (auto id = static_cast<int>(bounds_.size()); id <= x.id; ++id)
    bounds_.push_back(bound_of(id));
  return bounds_[x.id] < std::ldexp(1, bits);
}

void ExactIntegers::require_below(Tensor x, int bits, Tensor result, const std::string& advice) {
  bits = std::min(bits, bits_);
  if (is_known_below(x, bits)) return;
  checks_.push_back(
      {x, bits, result, graph_.source(),
       fmt::format("meets a number of 2^{} or more in size, and would not be exact. {}", bits,
                   advice.empty() ? kUsualAdvice : advice)});
}

void ExactIntegers::require_none(Tensor faults, Tensor result, const std::string& reason) {
  checks_.push_back({faults, 0, result, graph_.source(), reason});
}

Tensor ExactIntegers::Check::faults() const {
  const Tensor size = map(ScalarOp::kAbs, {x});
  // An int32 reaches one further below 0 than above.
  const double limit = std::ldexp(1, bits);
  const Tensor fits = bits == kInt32Bits ? (x < limit) * (1 - (x < -limit)) : size < limit;
  return cast(1 - fits, DType::kF32);
}

void ExactIntegers::output_refusals() {
  if (checks_.empty()) return;
  const std::vector<bool> live = graph_.live_nodes();
  std::vector<std::string> reasons;
  std::map<std::string, Tensor> counts;
  // The narrowest check of each value so far.
  std::map<int, int> checked;
  for (const Check& check : checks_) {
    if (!live[check.result.id]) continue;
    const auto [entry, is_new] = checked.try_emplace(check.x.id, check.bits);
    if (!is_new && entry->second <= check.bits) continue;
    entry->second = check.bits;
    graph_.set_source(check.source);
    const std::string reason = fmt::format("{} {}", check.source, check.reason);
    const Tensor count = reduce_all(Reduction::kSum, check.faults());
    Tensor& total = counts[reason];
    if (!total) reasons.push_back(reason);
    total = total ? total + count : count;
  }
  // In the program's order, so that the first one that is not 0 is the cause.
  for (const std::string& reason : reasons) {
    output(std::string(kRefusalPrefix) + reason, counts.at(reason));
  }
}

Tensor ExactIntegers::nan_where_refused(Tensor scores) {
  const std::vector<bool> needed = graph_.ancestors_of({scores.id});
  Tensor faults;
  for (const Check& check : checks_) {
    if (!needed[check.result.id]) continue;
    const Tensor count = sum_by_row(check.faults());
    faults = faults ? faults + count : count;
  }
  if (!faults) return scores;
  log_warning(
      "the program computes with integers, and a served model does so in FP32: a row in which one "
      "reaches 2^{} scores NaN. `lockstep predict` scores such rows",
      bits_);
  return select(faults, constant(graph_, std::numeric_limits<double>::quiet_NaN()), scores);
}

}  // namespace lockstep::ops
