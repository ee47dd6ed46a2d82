#include "frontends/paddle/ops/known_values.h"

#include <algorithm>
#include <numeric>

#include "compiler/emit.h"
#include "compiler/passes/analysis.h"
#include "devices/math/scalar.h"
#include "frontends/paddle/ops/limits.h"

namespace lockstep::ops {
namespace {

using namespace primitive;
using Numbers = std::vector<double>;

constexpr int64_t kMaxKnownElements = 1 << 16;

bool can_be_known(const Node& node) {
  return !node.type.batched() && node.type.elements() <= kMaxKnownElements &&
         (only_moves(node) || node.is<Constant, Iota, Map, Concat, CustomGradient>());
}

#define LOCKSTEP_KNOWN_1 x[0]
#define LOCKSTEP_KNOWN_2 x[0], x[1]
#define LOCKSTEP_KNOWN_3 x[0], x[1], x[2]

double computed(ScalarOp op, const Numbers& x) {
  switch (op) {
#define LOCKSTEP_CASE(enumerator, function, operands) \
  case ScalarOp::enumerator: return math::function(LOCKSTEP_KNOWN_##operands);
    LOCKSTEP_SCALAR_OPS(LOCKSTEP_CASE)
#undef LOCKSTEP_CASE
  }
  return 0;
}

// Empty where a device, which has 64 bits and rules of its own, might give another integer.
std::optional<double> in_type(double value, DType dtype) {
  if (dtype == DType::kF32) return static_cast<float>(value);
  if (dtype != DType::kI64) return value;
  return std::abs(value) < 0x1p53 ? std::optional(std::trunc(value)) : std::nullopt;
}

}  // namespace

int64_t place_in_input(Tensor x, int64_t place) {
  const Node& node = node_of(x);
  if (node.is<Reshape, Regroup>()) return place;
  const Dims& from = node_of(input_of(x, 0)).type.dims;
  const Dims strides = contiguous_strides(from);
  const auto* turn = node.as<Transpose>();
  const auto* part = node.as<Slice>();
  int64_t found = part == nullptr ? 0 : part->begin * strides[part->axis];
  for (int axis = node.type.rank() - 1; axis >= 0; --axis) {
    const int source = turn == nullptr ? axis : turn->permutation[axis];
    if (from[source] > 1) found += place % node.type.dims[axis] * strides[source];
    place /= node.type.dims[axis];
  }
  return found;
}

const Numbers* KnownValues::of(Tensor x) {
  // Without recursion, since a program chooses the depth.
  Tensors open{x};
  while (!open.empty()) {
    const Tensor next = open.back();
    const size_t waiting = open.size();
    const bool is_candidate = !values_.contains(next.id) && can_be_known(node_of(next));
    for (const Tensor input : is_candidate ? inputs_of(next) : Tensors()) {
      if (!values_.contains(input.id)) open.push_back(input);
    }
    if (open.size() > waiting) continue;
    open.pop_back();
    if (is_candidate) elements_ += next.type().elements();
    const bool works = is_candidate && elements_ <= kMaxSymbolicElements;
    values_.try_emplace(next.id, works ? evaluate(next) : std::nullopt);
  }
  const std::optional<Numbers>& values = values_.at(x.id);
  return values ? &*values : nullptr;
}

std::optional<Numbers> KnownValues::evaluate(Tensor x) const {
  const Node& node = node_of(x);
  std::vector<const Numbers*> inputs;
  for (const int input : node.inputs) {
    const std::optional<Numbers>& values = values_.at(input);
    if (!values) return std::nullopt;
    inputs.push_back(&*values);
  }
  if (node.is<CustomGradient>()) return *inputs[0];
  Numbers result;
  if (const auto* join = node.as<Concat>()) {
    const Dims& dims = node.type.dims;
    const int64_t stretches = element_count({dims.begin(), dims.begin() + join->axis});
    for (int64_t stretch = 0; stretch < stretches; ++stretch) {
      for (const Numbers* piece : inputs) {
        const int64_t size = std::ssize(*piece) / stretches;
        std::copy_n(piece->begin() + stretch * size, size, std::back_inserter(result));
      }
    }
    return result;
  }
  for (int64_t place = 0; place < node.type.elements(); ++place) {
    auto value = static_cast<double>(place);
    if (const auto* number = node.as<Constant>()) value = number->value;
    if (only_moves(node)) value = (*inputs[0])[place_in_input(x, place)];
    if (const auto* map = node.as<Map>()) {
      value =
          computed(map->op, map_each(inputs, [&](const Numbers* own) { return (*own)[place]; }));
    }
    const std::optional<double> typed = in_type(value, node.type.dtype);
    if (!typed) return std::nullopt;
    result.push_back(*typed);
  }
  return result;
}

}  // namespace lockstep::ops
